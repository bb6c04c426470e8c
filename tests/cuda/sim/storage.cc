#include "tests/cuda/sim/storage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/cuda/sim/control.h"

namespace tensorpipe_like::sim {
namespace {

// A shareable file holds a label, the log's slots, and then the data.
struct Label {
  uint64_t magic = 0;
  uint64_t size = 0;
  int64_t board = 0;
};
constexpr uint64_t kMagic = 0x6d69732d6c7074;  // "tpl-sim"
constexpr size_t kSlotsOffset = 64;
constexpr size_t kDataOffset = size_t{16} << 10;
static_assert(kSlotsOffset + AccessLog::kMaxSlots * sizeof(AccessLog::Slot) <=
              kDataOffset);

constexpr size_t kHostAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20;

// It is quicker than a page fault on each page of a mapping.
bool PoisonFile(int fd, size_t offset, size_t size) {
  const std::vector<unsigned char> poison(size_t{256} << 10, kPoison);
  for (size_t done = 0; done < size;) {
    const ssize_t written =
        pwrite(fd, poison.data(), std::min(poison.size(), size - done),
               static_cast<off_t>(offset + done));
    if (written <= 0) return false;
    done += written;
  }
  return true;
}

}  // namespace

std::shared_ptr<Storage> Storage::CreatePrivate(size_t size) {
  const bool huge = size >= kHugePage;
  void* memory = nullptr;
  if (size > kCapacity ||
      posix_memalign(&memory, huge ? kHugePage : kHostAlignment, size) != 0) {
    return nullptr;
  }
  // Page faults would otherwise be most of a large transfer's time.
  if (huge) madvise(memory, size, MADV_HUGEPAGE);
  std::memset(memory, kPoison, size);

  auto storage = std::make_shared<Storage>();
  storage->memory_ = std::shared_ptr<void>(memory, std::free);
  storage->data_ = static_cast<char*>(memory);
  storage->size_ = size;
  storage->private_slots_ = std::vector<AccessLog::Slot>(
      std::clamp<size_t>(size / 64, 8, AccessLog::kMaxSlots));
  storage->log_ = AccessLog(storage->private_slots_);
  return storage;
}

std::shared_ptr<Storage> Storage::CreateShareable(size_t size, int board) {
  UniqueFd fd(memfd_create("simulated-gpu-memory", MFD_CLOEXEC));
  const Label label = {kMagic, size, board};
  if (size > kCapacity || !fd.valid() ||
      !PoisonFile(fd.get(), kDataOffset, size) ||
      pwrite(fd.get(), &label, sizeof(label), 0) != sizeof(label)) {
    return nullptr;
  }
  return MapFile(std::move(fd), size, board);
}

std::shared_ptr<Storage> Storage::Import(int fd) {
  Label label;
  if (pread(fd, &label, sizeof(label), 0) != sizeof(label) ||
      label.magic != kMagic) {
    return nullptr;
  }
  return MapFile(UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0)), label.size,
                 static_cast<int>(label.board));
}

std::shared_ptr<Storage> Storage::MapFile(UniqueFd fd, size_t size, int board) {
  const size_t length = kDataOffset + size;
  void* memory =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  char* file = static_cast<char*>(memory);

  auto storage = std::make_shared<Storage>();
  storage->memory_ = std::shared_ptr<void>(
      memory, [length](void* mapping) { munmap(mapping, length); });
  storage->fd_ = std::move(fd);
  storage->data_ = file + kDataOffset;
  storage->size_ = size;
  storage->board_ = board;
  storage->log_ =
      AccessLog({reinterpret_cast<AccessLog::Slot*>(file + kSlotsOffset),
                 AccessLog::kMaxSlots});
  return storage;
}

}  // namespace tensorpipe_like::sim
