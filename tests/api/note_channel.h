// A channel written on the public headers alone. It carries host memory in its
// notes, and can be told to break.
#ifndef TESTS_API_NOTE_CHANNEL_H_
#define TESTS_API_NOTE_CHANNEL_H_

#include <cstddef>
#include <memory>

#include "tensorpipe_like/channel.h"

namespace tensorpipe_like::test {

class NoteChannel : public Channel {
 public:
  enum class Fault {
    kNone,
    kCheck,
    kOpenReceiver,
    kOpenSender,
    kProbe,
    kSenderInMidTransfer,
    kReceiverInMidTransfer,
  };

  // What every fault gives as its reason.
  static constexpr const char* kReason = "the pigeons are on strike";

  // A fault in mid-transfer comes when a lane has moved this much.
  static constexpr size_t kBytesBeforeFault = 100'000;

  explicit NoteChannel(Fault fault = Fault::kNone, size_t min_bytes = 0)
      : fault_(fault), min_bytes_(min_bytes) {}

  absl::Status Check() override;
  ChannelTraits traits() const override { return {.min_bytes = min_bytes_}; }
  absl::StatusOr<std::unique_ptr<Lane>> OpenReceiver(
      const LaneRequest& request) override;
  absl::StatusOr<std::unique_ptr<Lane>> OpenSender(
      const LaneRequest& request) override;

 private:
  Fault fault_;
  size_t min_bytes_;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_API_NOTE_CHANNEL_H_
