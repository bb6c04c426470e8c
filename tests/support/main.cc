// The main() of test programs: it puts a watchdog on every test, and keeps a
// peer process quiet but for its failures.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/support/arguments.h"
#include "tests/support/peer_process.h"
#include "tests/support/watchdog.h"

namespace tensorpipe_like::test {
namespace {

std::vector<std::string> own_arguments;

// Far more than any test needs, under a sanitizer on a busy machine. Set
// TPL_TEST_HANG_SECONDS to learn of a hang sooner, or to use a debugger.
absl::Duration HangLimit() {
  const char* seconds = std::getenv("TPL_TEST_HANG_SECONDS");
  return absl::Seconds(seconds == nullptr ? 180 : std::stoi(seconds));
}

class WatchEveryTest : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    const std::string name =
        std::string(test.test_suite_name()) + "." + test.name();
    if (IsPeerProcess()) {
      // The peer goes first, since it would die unheard with its parent.
      watchdog_.emplace("the peer of " + name, HangLimit() * 0.8);
    } else {
      watchdog_.emplace(name, HangLimit());
    }
  }
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    watchdog_.reset();
  }

  std::optional<Watchdog> watchdog_;
};

class ReportPeerFailures : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    std::fprintf(stderr, "%s:%d: Failure in the peer\n%s\n",
                 result.file_name() == nullptr ? "" : result.file_name(),
                 result.line_number(), result.message());
    ReportFailureToParent();
  }
};

void InstallListeners(testing::TestEventListeners& listeners) {
  if (IsPeerProcess()) {
    const std::unique_ptr<testing::TestEventListener> unwanted(
        listeners.Release(listeners.default_result_printer()));
    listeners.Append(std::make_unique<ReportPeerFailures>().release());
  }
  listeners.Append(std::make_unique<WatchEveryTest>().release());
}

}  // namespace

const std::vector<std::string>& Arguments() { return own_arguments; }

}  // namespace tensorpipe_like::test

int main(int argc, char** argv) {
  namespace test = tensorpipe_like::test;
  if (test::IsPeerProcess()) test::DieWithParent();
  testing::InitGoogleTest(&argc, argv);
  test::own_arguments.assign(argv + 1, argv + argc);
  test::InstallListeners(testing::UnitTest::GetInstance()->listeners());
  return RUN_ALL_TESTS();
}
