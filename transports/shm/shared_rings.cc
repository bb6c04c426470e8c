#include "transports/shm/shared_rings.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>
#include <cstdint>

#include "tensorpipe_like/text.h"

namespace tensorpipe_like::shm {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

void Unmapper::operator()(SharedRings* rings) const {
  munmap(rings, sizeof *rings);
}

absl::StatusOr<UniqueFd> CreateRingFile() {
  UniqueFd file(
      memfd_create("tensorpipe_like", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid()) return ErrnoError(errno, "memfd_create");
  if (ftruncate(file.get(), sizeof(SharedRings)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) {
    return ErrnoError(errno, "cannot size and seal shared memory");
  }
  return file;
}

absl::StatusOr<MappedRings> MapRingFile(const UniqueFd& file) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat facts = {};
  if (seals < 0 || (seals & kSeals) != kSeals ||
      fstat(file.get(), &facts) != 0 || facts.st_size != sizeof(SharedRings)) {
    return absl::InvalidArgumentError(
        "the peer's shared memory is not sealed, or has the wrong size");
  }
  // A hole punched in huge pages raises SIGBUS when none are free.
  struct statfs system = {};
  if (fstatfs(file.get(), &system) != 0 || system.f_type == HUGETLBFS_MAGIC) {
    return absl::InvalidArgumentError(
        "the peer's shared memory is not in ordinary pages");
  }
  void* memory = mmap(nullptr, sizeof(SharedRings), PROT_READ | PROT_WRITE,
                      MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED)
    return ErrnoError(errno, "cannot map shared memory");
  // A child of fork() must not keep the pages alive.
  madvise(memory, sizeof(SharedRings), MADV_DONTFORK);
  return MappedRings(static_cast<SharedRings*>(memory));
}

}  // namespace tensorpipe_like::shm
