// A real shortage: RLIMIT_AS, in the peer.
#include <sys/resource.h>

#include <fstream>
#include <string>

#include "tests/api/link.h"
#include "tests/support/sanitizers.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {
namespace {

constexpr size_t kTooMuch = 16 * kMiB;

// Leaves this process less than kTooMuch, while it lives.
class TightAddressSpace {
 public:
  TightAddressSpace() {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    getrlimit(RLIMIT_AS, &before_);
    const rlimit tight = {pages * getpagesize() + kTooMuch / 2,
                          before_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_AS, &tight), 0);
  }
  ~TightAddressSpace() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_ = {};
};

class AddressSpace : public testing::Test {
 protected:
  void SetUp() override {
    if (kAddressSanitizer || kThreadSanitizer) {
      GTEST_SKIP() << "Sanitizers abort when they cannot map memory.";
    }
  }

  // A thread's own arena would bring 64 MiB that are mapped already.
  const TwoSidesOptions one_arena_ = {
      .peer_environment = {{"MALLOC_ARENA_MAX", "1"}}};
};

TEST_F(AddressSpace, AReceiveWithoutRoomLeavesTheMessage) {
  RunTwoSides(
      [](Side& side) {
        const Context context = NewContext();
        const Pipe pipe = OrDie(ConnectSides(side, context));
        if (side.is_local()) {
          EXPECT_OK(pipe.Send(PatternMessage(kTooMuch)));
        } else {
          {
            const TightAddressSpace tight;
            const absl::Status status = pipe.Receive().status();
            EXPECT_CODE(status, kResourceExhausted);
            EXPECT_CONTAINS(status, "tensor 0 on cpu: out of memory");
          }
          EXPECT_OK(ReceivePattern(pipe, kTooMuch));
        }
        side.Barrier();
      },
      one_arena_);
}

TEST_F(AddressSpace, AnEagerMessageWithoutRoomEndsOnlyItsPipe) {
  RunTwoSides(
      [](Side& side) {
        const Context context =
            NewContext({.eager_bytes = kTooMuch, .log_level = LogLevel::kOff});
        const Pipe doomed = OrDie(ConnectSides(side, context));
        const Pipe other = OrDie(ConnectSides(side, context));
        if (side.is_local()) {
          side.Barrier();
          doomed.Send(PatternMessage(kTooMuch)).IgnoreError();
          EXPECT_CAUSE(doomed.Close(), kPeerLost);
          EXPECT_OK(other.Send(PatternMessage(kLarge)));
        } else {
          const TightAddressSpace tight;
          side.Barrier();
          EXPECT_CAUSE(doomed.ReceiveDescriptor(), kOutOfMemory);
          EXPECT_OK(ReceivePattern(other, kLarge));
        }
        side.Barrier();
      },
      one_arena_);
}

TEST_F(AddressSpace, AContextWithoutRoomForItsThreadsSaysSo) {
  RunTwoSides([](Side& /*side*/) {},
              [](Side& /*side*/) {
                {
                  const TightAddressSpace tight;
                  std::vector<absl::StatusOr<Context>> contexts;
                  do {
                    contexts.push_back(Context::Create());
                  } while (contexts.back().ok());
                  EXPECT_CODE(contexts.back(), kResourceExhausted);
                }
                EXPECT_OK(Context::Create());
              },
              one_arena_);
}

}  // namespace
}  // namespace tensorpipe_like::test
