#ifndef TENSORPIPE_LIKE_RUNTIME_CROWDING_H_
#define TENSORPIPE_LIKE_RUNTIME_CROWDING_H_

#include <algorithm>
#include <chrono>

#include "tensorpipe_like/runtime/clock.h"

namespace tensorpipe_like::runtime {

// Chooses how a thread waits, by how long its yields have taken.
//
// Another thread that soon gives the core back may be the very peer that it
// waits for. Spinning would keep that out, so it yields at once. Both then stay
// runnable, and the kernel parts them if it has an idle core.
//
// To a thread that keeps the core, each yield loses a whole time slice, while a
// sleeper is let in as soon as it is woken. Nothing shows when such a thread
// has gone. So it sleeps for a spell, which grows while each try finds the
// same.
class Crowding {
 public:
  enum class Wait { kSpin, kYield, kSleep };

  Wait Advice(Time now) const {
    if (now < spell_end_) return Wait::kSleep;
    return shares_core_ ? Wait::kYield : Wait::kSpin;
  }

  void NoteYield(Time start, Time end) {
    const Clock::duration lost = end - start;
    shares_core_ = lost >= kQuickestSwitch;
    if (lost < kShortestSlice) return;
    const bool goes_on = start < spell_end_ + spell_;
    spell_ =
        goes_on ? std::clamp(kGrowth * spell_, lost, kMostLosses * lost) : lost;
    spell_ = std::min<Clock::duration>(spell_, kLongestSpell);
    spell_end_ = end + spell_;
  }

 private:
  static constexpr std::chrono::nanoseconds kQuickestSwitch{1500};
  static constexpr std::chrono::microseconds kShortestSlice{700};
  static constexpr int kGrowth = 4;
  static constexpr int kMostLosses =
      100;  // So tries lose about 1% of the time.
  static constexpr std::chrono::milliseconds kLongestSpell{400};

  bool shares_core_ = false;
  Time spell_end_;
  Clock::duration spell_ = {};
};

}  // namespace tensorpipe_like::runtime

#endif  // TENSORPIPE_LIKE_RUNTIME_CROWDING_H_
