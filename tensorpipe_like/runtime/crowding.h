#ifndef TENSORPIPE_LIKE_RUNTIME_CROWDING_H_
#define TENSORPIPE_LIKE_RUNTIME_CROWDING_H_

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>

#include "tensorpipe_like/runtime/clock.h"

namespace tensorpipe_like::runtime {

// Offers the core to other threads, and gives the time that they took.
inline Clock::duration YieldCore() {
  // Time alone would not tell another thread from an interrupt.
  const auto switches = [] {
    rusage usage = {};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
  };
  constexpr std::chrono::microseconds kQuickestSwitch(1);
  const int64_t before = switches();
  const Time start = Clock::now();
  sched_yield();
  const Clock::duration took = Clock::now() - start;
  return took >= kQuickestSwitch && switches() != before ? took
                                                         : Clock::duration();
}

// Tells whether other threads want this one's core. Spinning then keeps out the
// very peer that it waits for, and yielding loses a whole time slice to a busy
// stranger, while a sleeper is let in as soon as it is woken.
//
// Yields show when that begins, and nothing shows its end. So it is assumed for
// a spell, which grows while each new try at spinning finds the same.
class Crowding {
 public:
  bool holds(Time now) const { return now < end_; }

  // Takes what YieldCore() gave, which ended at `now`.
  void NoteYield(Clock::duration lost, Time now) {
    const bool was_taken = lost > Clock::duration::zero();
    // One short turn is only a thread that woke to look at something.
    const bool again = std::exchange(last_was_taken_, was_taken) && was_taken;
    if (!again && lost < kLongTurn) return;
    const Clock::duration cost = std::max<Clock::duration>(lost, kLongTurn);
    const bool goes_on = now - lost < end_ + spell_;
    spell_ = goes_on ? std::clamp(kGrowth * spell_, cost, kMostCosts * cost)
                     : cost;
    spell_ = std::min<Clock::duration>(spell_, kLongestSpell);
    end_ = now + spell_;
  }

 private:
  static constexpr std::chrono::microseconds kLongTurn{200};
  static constexpr int kGrowth = 4;
  static constexpr int kMostCosts = 100;  // So tries lose about 1% of the time.
  static constexpr std::chrono::milliseconds kLongestSpell{400};

  Time end_;
  Clock::duration spell_ = {};
  bool last_was_taken_ = false;
};

}  // namespace tensorpipe_like::runtime

#endif  // TENSORPIPE_LIKE_RUNTIME_CROWDING_H_
