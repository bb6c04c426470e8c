// The fixture of the conformance suite, which runs every test on every path. A
// new transport or channel joins by a line in conformance.cc.
#ifndef TESTS_CONFORMANCE_CONFORMANCE_H_
#define TESTS_CONFORMANCE_CONFORMANCE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <ostream>
#include <string>

#include "gtest/gtest.h"
#include "tensorpipe_like/tensorpipe_like.h"
#include "tests/support/connect.h"
#include "tests/support/status.h"
#include "tests/support/test_buffer.h"
#include "tests/support/two_sides.h"

namespace tensorpipe_like::test {

inline constexpr size_t kEagerBytes = 64 * kKiB;  // The default.

// Sizes of a tensor that rides inline, one that takes a channel, and one that
// takes long enough to be caught on its way.
inline constexpr size_t kSmall = 1000;
inline constexpr size_t kLarge = 300 * kKiB + 7;
inline constexpr size_t kHuge = 16 * kMiB + 3;

// Written over a buffer that an operation has given back.
inline constexpr uint64_t kReusedSeed = 0x2e05ed;

struct Path {
  bool uses_cuda() const { return source.is_cuda() || target.is_cuda(); }

  std::string name;
  std::string url;
  std::string transport;
  std::string channel;  // Empty: no policy, and the library chooses.
  Device source = {};   // Of the sender's memory.
  Device target = {};
  Placement placement = Placement::kTwoProcesses;
};

inline void PrintTo(const Path& path, std::ostream* out) { *out << path.name; }

struct Scenario {
  size_t eager_bytes = kEagerBytes;
  size_t credit_bytes = 4 * kMiB;

  // With kManual the receiver can halt a transfer, by not polling.
  Progress receiver_progress = Progress::kBackgroundThread;

  // The local side is the one that can kill the other.
  bool receiver_is_local = false;
};

// One side of a test, connected to the other. The sender and the receiver
// differ only in their device: both can do both.
class End {
 public:
  End(Side& own_side, const Path& own_path, const ContextOptions& options,
      Device device);

  // Options that make Receive() allocate on this end's device.
  ReceiveOptions OnOwnDevice() const { return {.device = memory.device()}; }

  // A message of one tensor, whose pattern and metadata are `seed`.
  Message NewMessage(size_t size, uint64_t seed) const;
  absl::Status Send(size_t size, uint64_t seed) const;

  // OK if the message is that one, whole.
  absl::Status Check(const Message& message, size_t size, uint64_t seed) const;
  absl::Status Receive(size_t size, uint64_t seed) const;

  // Unlike side.Barrier(), it keeps a manual context going meanwhile.
  void Barrier(SourceLine where = SourceLine::Here());

  // For Progress::kManual. ReceiveWhole() takes a message of kHuge bytes. After
  // that, PollPartway() takes another about `fraction` of its way.
  absl::Status ReceiveWhole(const TestBuffer& target, uint64_t seed);
  void PollPartway(const Operation& receive, const TestBuffer& target,
                   uint64_t seed, double fraction) const;

  // OK if exactly so much, in both directions together, has gone by the path's
  // channel and has ridden inline.
  absl::Status Carried(uint64_t channel_bytes, uint64_t inline_bytes) const;

  // OK if the path's channel has carried something, and no other has.
  absl::Status UsedOnlyThePath() const;

  Side& side;
  const Path& path;
  const Context context;
  const TestMemory memory;
  Pipe pipe;

 private:
  absl::StatusOr<uint64_t> BytesOnThePath(const PipeInfo& info) const;

  const bool is_manual_;
  absl::Duration whole_transfer_time_;
};

class Conformance : public testing::TestWithParam<Path> {
 protected:
  using Body = std::function<void(End&)>;

  void SetUp() override;

  // Afterwards, each side that is still alive checks End::UsedOnlyThePath().
  void Run(const Scenario& scenario, const Body& sender, const Body& receiver);
  void Run(const Body& sender, const Body& receiver) {
    Run({}, sender, receiver);
  }
};

// Leaves out the paths within one process.
class ProcessConformance : public Conformance {};

// Outside the quick run.
class LongConformance : public Conformance {};

}  // namespace tensorpipe_like::test

#endif  // TESTS_CONFORMANCE_CONFORMANCE_H_
