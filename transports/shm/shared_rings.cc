#include "transports/shm/shared_rings.h"

#include <sys/mman.h>

#include <cerrno>

#include "tensorpipe_like/memory_file.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::shm {

void Unmapper::operator()(SharedRings* rings) const {
  munmap(rings, sizeof *rings);
}

absl::StatusOr<UniqueFd> CreateRingFile() {
  return CreateMemoryFile(sizeof(SharedRings));
}

absl::StatusOr<MappedRings> MapRingFile(const UniqueFd& file) {
  TPL_RETURN_IF_ERROR(CheckMemoryFile(file, sizeof(SharedRings)));
  void* memory = mmap(nullptr, sizeof(SharedRings), PROT_READ | PROT_WRITE,
                      MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED)
    return ErrnoError(errno, "cannot map shared memory");
  // A child of fork() must not keep the pages alive.
  madvise(memory, sizeof(SharedRings), MADV_DONTFORK);
  return MappedRings(static_cast<SharedRings*>(memory));
}

}  // namespace tensorpipe_like::shm
