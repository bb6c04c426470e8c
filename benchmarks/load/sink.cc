#include "benchmarks/load/sink.h"

#include "examples/common/timings.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

absl::Status ServeSink(const PayloadShape& shape, const Announce& announce) {
  Payload payload(shape);
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       ListenOnLoopback(context, announce));
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe, listener.Accept());
  while (true) {
    // Waiting for a cue puts the cost of posting the receive inside the time.
    if (const absl::Status cue = pipe.Receive().status(); !cue.ok()) {
      TPL_RETURN_IF_ERROR(UnlessPeerClosed(cue));
      return payload.CheckAll();
    }
    TPL_RETURN_IF_ERROR(pipe.ReceiveInto(payload.message().tensors).status());
    TPL_RETURN_IF_ERROR(pipe.Send({}));
    TPL_RETURN_IF_ERROR(payload.CheckNextStamp());
  }
}

}  // namespace

absl::StatusOr<PeerProcess> StartSink(const PayloadShape& shape) {
  return PeerProcess::Start(
      [&](const Announce& announce) { return ServeSink(shape, announce); });
}

SinkClient::SinkClient(const PayloadShape& shape) : payload_(shape) {
  payload_.Fill();
}

absl::Status SinkClient::Connect(const Setting& setting,
                                 const std::string& url) {
  TPL_ASSIGN_OR_RETURN(context_, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(pipe_, setting.Connect(context_, url));
  return TimeSend().status();
}

absl::StatusOr<absl::Duration> SinkClient::TimeSend(
    const Meanwhile& meanwhile) {
  payload_.StampNext();
  const Stopwatch stopwatch;
  TPL_RETURN_IF_ERROR(pipe_.Send({}));
  if (meanwhile) {
    const tpl::Operation send = pipe_.AsyncSend(payload_.message());
    meanwhile(send);
    TPL_RETURN_IF_ERROR(send.Wait());
  } else {
    TPL_RETURN_IF_ERROR(pipe_.Send(payload_.message()));
  }
  TPL_RETURN_IF_ERROR(pipe_.Receive().status());
  return stopwatch.Elapsed();
}

}  // namespace programs
