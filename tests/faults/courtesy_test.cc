#include "channels/cpu/striped/courtesy.h"

#include <gtest/gtest.h>

#include <chrono>

namespace tensorpipe_like::channels {
namespace {

using std::chrono::milliseconds;

constexpr Courtesy::Clock::time_point kStart(std::chrono::hours(1));

// How long a stripe does without yields after one that took `took`.
milliseconds PauseAfter(milliseconds took) {
  Courtesy courtesy;
  courtesy.NoteYield(kStart, kStart + took);
  milliseconds pause(0);
  while (!courtesy.IsDue(kStart + took + pause)) ++pause;
  return pause;
}

TEST(Courtesy, GoesOnWhileTheCoreSoonComesBack) {
  EXPECT_EQ(PauseAfter(milliseconds(1)).count(), 0);
}

TEST(Courtesy, LosesLittleTimeToAThreadThatComputes) {
  EXPECT_EQ(PauseAfter(milliseconds(4)).count(), 80);
}

TEST(Courtesy, SoonResumesAfterTheProcessWasStopped) {
  EXPECT_EQ(PauseAfter(milliseconds(60'000)).count(), 200);
}

}  // namespace
}  // namespace tensorpipe_like::channels
