#ifndef TRANSPORTS_SHM_STORE_CHOOSER_H_
#define TRANSPORTS_SHM_STORE_CHOOSER_H_

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <limits>

namespace tensorpipe_like::shm {

// Chooses whether a ring's large writes bypass the cache. Ordinary stores are
// the faster between cores that share a cache, and several times the slower
// between cores that do not. Which it is can change whenever a thread moves, so
// it is told by timing the writes.
class StoreChooser {
 public:
  bool streams() const { return streams_; }

  // After a write in the way that streams() said.
  void Record(size_t bytes, std::chrono::duration<double> took) {
    const double cost = took.count() / static_cast<double>(bytes);
    bytes_in_spell_ += bytes;
    if (streams_) {
      streamed_cost_ = std::min(streamed_cost_, cost);
      if (bytes_in_spell_ >= streamed_spell_) Switch();
      return;
    }
    // A slow write or two may only have been interrupted.
    slow_writes_ = cost > kTolerance * streamed_cost_ ? slow_writes_ + 1 : 0;
    if (slow_writes_ < 3) return;
    streamed_spell_ = bytes_in_spell_ > kShortestSpell
                          ? kShortestSpell
                          : std::min(2 * streamed_spell_, kLongestSpell);
    streamed_cost_ = kUnknown;
    Switch();
  }

 private:
  static constexpr double kTolerance = 3;
  static constexpr double kUnknown = std::numeric_limits<double>::infinity();

  // Of streaming, before ordinary stores get another try. The shortest outlasts
  // the page faults of a first lap.
  static constexpr size_t kShortestSpell = size_t{8} << 20;
  static constexpr size_t kLongestSpell = size_t{64} << 20;

  void Switch() {
    streams_ = !streams_;
    bytes_in_spell_ = 0;
    slow_writes_ = 0;
  }

  bool streams_ = true;
  size_t bytes_in_spell_ = 0;
  size_t streamed_spell_ = kShortestSpell;
  double streamed_cost_ = kUnknown;  // The least of its spell, for each byte.
  int slow_writes_ = 0;
};

}  // namespace tensorpipe_like::shm

#endif  // TRANSPORTS_SHM_STORE_CHOOSER_H_
