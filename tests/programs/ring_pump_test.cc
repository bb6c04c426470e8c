#include "tools/tpl/ring_pump.h"

#include <memory>
#include <utility>

#include "gtest/gtest.h"
#include "tools/tpl/ring_link.h"

namespace programs {
namespace {

// Its copies move nothing, and are over at once.
class InstantQueue final : public tpl::CopyQueue {
 public:
  absl::StatusOr<std::shared_ptr<tpl::Fence>> Enqueue(
      const tpl::CopyBatch& /*batch*/) override {
    return std::make_shared<ReachedFence>();
  }

 private:
  struct ReachedFence final : tpl::Fence {
    absl::StatusOr<bool> Reached() override { return true; }
  };
};

TEST(RingPump, TheOtherEndMayLeaveAfterTheLastChunk) {
  auto ends = RingLink::NewPair();
  ASSERT_TRUE(ends.ok());
  RingLink link = std::move(ends->first);
  ends->second = {};

  // Only one spin in many looks at the other end. Make that the next one.
  int spins_between_looks = 0;
  while (link.Spin().ok()) ++spins_between_looks;
  for (int i = 0; i < spins_between_looks; ++i) ASSERT_TRUE(link.Spin().ok());

  char byte = 0;
  RingPump pump(RingPump::Role::kFills, link, tpl::TensorView::Bytes(&byte, 1),
                &byte, std::make_unique<InstantQueue>());
  link.counters().wanted = 1;
  EXPECT_EQ(pump.CatchUp(), absl::OkStatus());
  EXPECT_EQ(link.counters().filled, 1);
}

}  // namespace
}  // namespace programs
