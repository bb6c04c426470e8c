#ifndef TESTS_CUDA_SIM_ACCESS_LOG_H_
#define TESTS_CUDA_SIM_ACCESS_LOG_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

namespace tensorpipe_like::sim {

// Unique among the streams of all processes. The high half names the process.
using StreamId = uint64_t;

// A vector clock: for each stream, the last of its epochs that is known to be
// over. A stream starts a new epoch whenever something can wait for it.
using Clock = std::map<StreamId, uint64_t>;

struct Access {
  StreamId stream = 0;
  uint64_t epoch = 0;
  uint64_t begin = 0;  // Offsets in the allocation.
  uint64_t end = 0;
  bool writes = false;
};

// The accesses to one allocation that no host has yet seen complete. The table
// may be shared with other processes, which can be stopped or killed at any
// instruction, so it takes no lock. Within a process, calls must not overlap.
class AccessLog {
 public:
  // All zeros is a free slot.
  struct Slot {
    std::atomic<uint64_t> version;
    std::atomic<StreamId> stream;
    std::atomic<uint64_t> epoch;
    std::atomic<uint64_t> begin;
    std::atomic<uint64_t> end;
    std::atomic<bool> writes;
  };

  static constexpr size_t kMaxSlots = 256;

  AccessLog() = default;
  explicit AccessLog(std::span<Slot> slots) : slots_(slots) {}

  // A full table forgets the access: that can hide a race, but not invent one.
  void Add(const Access& access);

  // An access of another stream that clashes with `access`, and that `before`
  // does not cover.
  std::optional<Access> FindConflict(const Access& access,
                                     const Clock& before) const;

  // Removes the stream's accesses up to and including that epoch.
  void Retire(StreamId stream, uint64_t epoch);

 private:
  std::span<Slot> slots_;
};

}  // namespace tensorpipe_like::sim

#endif  // TESTS_CUDA_SIM_ACCESS_LOG_H_
