#ifndef TESTS_CONFORMANCE_INTERRUPTION_H_
#define TESTS_CONFORMANCE_INTERRUPTION_H_

#include <stop_token>

#include "absl/time/clock.h"
#include "tensorpipe_like/operation.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {

enum class Means { kCancel, kStopToken, kTimeout };
inline constexpr Means kAllMeans[] = {Means::kCancel, Means::kStopToken,
                                      Means::kTimeout};

// Ends one operation early, by one of the three means.
class Interruption {
 public:
  explicit Interruption(Means means,
                        absl::Duration timeout = absl::Milliseconds(20))
      : means_(means), timeout_(timeout) {}

  template <typename Options>
  Options options() const {
    if (means_ == Means::kTimeout) return {.timeout = timeout_};
    if (means_ == Means::kStopToken) return {.stop = stop_.get_token()};
    return {};
  }

  // Gives the operation's status.
  absl::Status Strike(const Operation& operation) {
    if (means_ == Means::kCancel) operation.Cancel();
    if (means_ == Means::kStopToken) stop_.request_stop();
    // Wait() would move a manual context's transfer along before its deadline.
    if (means_ == Means::kTimeout) absl::SleepFor(deadline_ - absl::Now());
    Checkpoint("waiting for an interrupted operation");
    return operation.Wait();
  }

  testing::AssertionResult Caused(const absl::Status& status) const {
    return HasCode(status, means_ == Means::kTimeout
                               ? absl::StatusCode::kDeadlineExceeded
                               : absl::StatusCode::kCancelled);
  }

 private:
  Means means_;
  absl::Duration timeout_;
  absl::Time deadline_ = absl::Now() + timeout_;
  std::stop_source stop_;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_CONFORMANCE_INTERRUPTION_H_
