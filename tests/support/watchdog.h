// Turns a hang into a failure that says where each thread was.
#ifndef TESTS_SUPPORT_WATCHDOG_H_
#define TESTS_SUPPORT_WATCHDOG_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "absl/time/time.h"

namespace tensorpipe_like::test {

// As a default argument, the place of the call.
struct SourceLine {
  static SourceLine Here(const char* file = __builtin_FILE(),
                         int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file;
  int line;
};

// Notes what this thread is about to do; `what` must be a literal. It neither
// allocates nor orders threads, so it hides no race. The status macros call it.
void Checkpoint(const char* what, SourceLine where = SourceLine::Here());

// Waits for a condition that nothing signals. The watchdog bounds the wait.
void WaitUntil(const std::function<bool()>& condition,
               SourceLine where = SourceLine::Here());

// Lets the current test take `factor` times as long as others.
void ExtendWatchdog(int factor);

// Gives the current test its whole time again, for one that goes on in rounds.
void FeedWatchdog();

// Ends the process with a report unless it is destroyed in time. main() keeps
// one around each test.
class Watchdog {
 public:
  Watchdog(std::string subject, absl::Duration limit);
  ~Watchdog();

 private:
  void Watch();

  const std::string subject_;
  const absl::Duration limit_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool dismissed_ = false;
  std::thread thread_;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_WATCHDOG_H_
