// What the tests of faults share: their fixtures, and one side's belongings.
#ifndef TESTS_FAULTS_PARTY_H_
#define TESTS_FAULTS_PARTY_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "gtest/gtest.h"
#include "tensorpipe_like/tensorpipe_like.h"
#include "tests/conformance/paths.h"
#include "tests/support/or_die.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {

// Beyond the watchdog's limit, so that what waits for it shows as a hang.
inline constexpr absl::Duration kNever = absl::Hours(24);

// Whether TPL_TEST_FULL_SWEEP is set: a sweep then leaves nothing out.
bool SweepsAreFull();

// A context, and memory on one device.
class Party {
 public:
  Party(const ContextOptions& options, Device device,
        Sharing sharing = Sharing::kPrivate);

  // Options that make Receive() allocate on this party's device.
  ReceiveOptions OnOwnDevice() const { return {.device = memory.device()}; }

  // A message of one tensor, whose pattern and metadata are `seed`.
  Message NewMessage(size_t size, uint64_t seed) const;

  // OK if its one tensor holds the pattern that its metadata names.
  absl::Status CheckWhole(const Message& message) const;

  // OK if the next message is that of NewMessage(), whole.
  absl::Status Receive(const Pipe& pipe, uint64_t seed) const;

  const Context context;
  const TestMemory memory;
};

// Runs on every path. Where both sides are in one process, a peer that is said
// to be stopped has a context that stands still.
class Faults : public testing::TestWithParam<Path> {
 protected:
  void SetUp() override;

 private:
  std::optional<UcxOverLoopback> ucx_;
};

// Leaves out the paths within one process.
class ProcessFaults : public Faults {};

}  // namespace tensorpipe_like::test

#endif  // TESTS_FAULTS_PARTY_H_
