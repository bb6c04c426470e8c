#ifndef TENSORPIPE_LIKE_RUNTIME_CROWDING_H_
#define TENSORPIPE_LIKE_RUNTIME_CROWDING_H_

#include <algorithm>
#include <chrono>

#include "tensorpipe_like/runtime/clock.h"

namespace tensorpipe_like::runtime {

// Tells whether other threads want this one's core. Spinning then keeps out the
// very peer that it waits for, and yielding loses a whole time slice to a busy
// stranger, while a sleeper is let in as soon as it is woken.
//
// A yield that takes long shows it. Nothing shows its end, so it is assumed for
// a spell, which grows while each new try at spinning finds the same.
class Crowding {
 public:
  bool holds(Time now) const { return now < end_; }

  void NoteYield(Time start, Time end) {
    const Clock::duration lost = end - start;
    if (lost < kUnanswered) return;
    const Clock::duration cost = std::max<Clock::duration>(lost, kLeastCost);
    const bool goes_on = start < end_ + spell_;
    spell_ = goes_on ? std::min(kGrowth * spell_, kMostCosts * cost) : cost;
    spell_ = std::min<Clock::duration>(std::max(spell_, cost), kLongestSpell);
    end_ = end + spell_;
  }

 private:
  // A yield that runs no other thread is over sooner.
  static constexpr std::chrono::microseconds kUnanswered{3};

  // Of a try, with the spinning before the yield.
  static constexpr std::chrono::microseconds kLeastCost{100};

  static constexpr int kGrowth = 4;
  static constexpr int kMostCosts = 100;
  static constexpr std::chrono::milliseconds kLongestSpell{400};

  Time end_;
  Clock::duration spell_ = {};
};

}  // namespace tensorpipe_like::runtime

#endif  // TENSORPIPE_LIKE_RUNTIME_CROWDING_H_
