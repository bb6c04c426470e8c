#include "tests/cuda/fixture.h"

#include <utility>

#include "tests/support/or_die.h"

namespace tensorpipe_like::test {

End::End(Side& side, PathPolicy paths)
    : side_(side),
      paths_(std::move(paths)),
      context_(OrDie(Context::Create())),
      pipe_(Connect()) {}

End::~End() { side_.Barrier(); }

Pipe End::Connect() const {
  return OrDie(ConnectSides(side_, context_, kAnyTcpUrl, paths_));
}

void End::Transfer(const Pipe& pipe, const GpuBuffer& buffer,
                   uint64_t seed) const {
  if (side_.is_local()) {
    buffer.Fill(seed);
    EXPECT_OK(pipe.Send({.tensors = {buffer.tensor()}}));
  } else {
    EXPECT_OK(pipe.ReceiveInto({buffer.tensor()}));
    EXPECT_OK(buffer.Holds(seed));
  }
  side_.Barrier();
}

TrafficInfo End::Traffic() const {
  const PipeInfo info = pipe_.Describe();
  return side_.is_local() ? info.sent : info.received;
}

testing::AssertionResult End::UsedOnly(const std::string& channel) const {
  const TrafficInfo traffic = Traffic();
  const BytesByChannel carried = CarriedBytes(traffic);
  const bool as_expected =
      channel.empty() ? carried.empty() && traffic.inline_bytes > 0
                      : carried.size() == 1 && carried.contains(channel);
  return testing::AssertionResult(as_expected) << pipe_.Describe().ToString();
}

std::string End::Refusal(std::string_view channel) const {
  for (const ChannelInfo& info : Traffic().channels) {
    if (info.name == channel && !info.usable) return info.detail;
  }
  return "";
}

}  // namespace tensorpipe_like::test
