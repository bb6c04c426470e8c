#include "tensorpipe_like/shared_blocks.h"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "tensorpipe_like/layout.h"

namespace tensorpipe_like {
namespace {

uintptr_t StartOf(const void* data) {
  return reinterpret_cast<uintptr_t>(data);
}

size_t MostBlocks() {
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::min<size_t>(descriptors.rlim_cur / 4, SharedBlocks::kMost);
}

}  // namespace

struct SharedBlocks::Table {
  struct Entry {
    SharedBlock block;
    std::vector<std::weak_ptr<const UniqueFd>> bells = {};
  };

  Entry* Find(const SharedBlock& block) {
    const auto found = entries.find(StartOf(block.data));
    return found == entries.end() || found->second.block.id != block.id
               ? nullptr
               : &found->second;
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::map<uintptr_t, Entry> entries;
  uint64_t last_id = 0;
};

// Lists its memory for as long as it lives.
class SharedBlocks::Owner {
 public:
  Owner(std::shared_ptr<Table> table, Device device, SharedMemory shared)
      : table_(std::move(table)), shared_(std::move(shared)) {
    const std::lock_guard lock(table_->mutex);
    block_ = {++table_->last_id, device, static_cast<char*>(data()),
              shared_.bytes, shared_.fd.get()};
    if (table_->entries.size() < kMost)
      table_->entries.emplace(StartOf(data()), Table::Entry{block_});
  }
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;

  ~Owner() {
    // In a child of fork() the lock may be held for good.
    if (getpid() != table_->process) return;
    const std::lock_guard lock(table_->mutex);
    const Table::Entry* entry = table_->Find(block_);
    if (entry == nullptr) return;
    for (const auto& each : entry->bells) {
      if (const auto bell = each.lock()) eventfd_write(bell->get(), 1);
    }
    table_->entries.erase(StartOf(data()));
  }

  void* data() const { return shared_.memory.get(); }

 private:
  const std::shared_ptr<Table> table_;
  const SharedMemory shared_;
  SharedBlock block_;
};

SharedBlocks::SharedBlocks() : table_(std::make_shared<Table>()) {}

absl::StatusOr<std::shared_ptr<void>> SharedBlocks::Allocate(
    DeviceType& type, Device device, size_t bytes) const {
  std::unique_lock lock(table_->mutex);
  const bool has_room = table_->entries.size() < MostBlocks();
  lock.unlock();
  if (has_room) {
    absl::StatusOr<SharedMemory> shared = type.AllocateShared(device, bytes);
    if (shared.ok()) {
      const auto owner =
          std::make_shared<Owner>(table_, device, *std::move(shared));
      return std::shared_ptr<void>(owner, owner->data());
    }
  }
  return type.Allocate(device, bytes);
}

bool SharedBlocks::empty() const {
  const std::lock_guard lock(table_->mutex);
  return table_->entries.empty();
}

SharedBlock SharedBlocks::Find(Device device, const Region& region) const {
  const Layout* layout = region.layout;
  const uintptr_t begin =
      StartOf(region.data) + (layout == nullptr ? 0 : layout->span_begin());
  const uintptr_t end = StartOf(region.data) +
                        (layout == nullptr ? region.size : layout->span_end());
  const std::lock_guard lock(table_->mutex);
  const auto after = table_->entries.upper_bound(begin);
  if (after == table_->entries.begin()) return {};
  const SharedBlock& block = std::prev(after)->second.block;
  return block.device == device && end <= StartOf(block.data) + block.bytes
             ? block
             : SharedBlock();
}

bool SharedBlocks::Holds(const SharedBlock& block) const {
  const std::lock_guard lock(table_->mutex);
  return table_->Find(block) != nullptr;
}

void SharedBlocks::RingWhenFreed(const SharedBlock& block,
                                 std::weak_ptr<const UniqueFd> bell) const {
  const std::lock_guard lock(table_->mutex);
  Table::Entry* entry = table_->Find(block);
  if (entry == nullptr) return;
  std::erase_if(entry->bells, [](const auto& each) { return each.expired(); });
  entry->bells.push_back(std::move(bell));
}

}  // namespace tensorpipe_like
