#include <chrono>
#include <deque>
#include <thread>

#include "benchmarks/common/median.h"
#include "benchmarks/links/stream.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

namespace tpl = tensorpipe_like;

// Fewer than it takes for a pipe to find that its link is long.
constexpr size_t kLatencySamples = 5;
constexpr std::chrono::milliseconds kTimeToPost(40);

struct PipeEnd {
  tpl::Context context;
  tpl::Listener listener;
  tpl::Pipe pipe;
};

absl::StatusOr<PipeEnd> AcceptPipe(const Stream& stream,
                                   const Announce& announce) {
  PipeEnd end;
  TPL_ASSIGN_OR_RETURN(end.context, tpl::Context::Create(stream.options));
  TPL_ASSIGN_OR_RETURN(end.listener, end.context.Listen(stream.listen_url,
                                                        {.paths = stream.paths,
                                                         .insecure = true}));
  announce(end.listener.url());
  TPL_ASSIGN_OR_RETURN(end.pipe, end.listener.Accept());
  return end;
}

absl::StatusOr<PipeEnd> ConnectPipe(const Stream& stream,
                                    const std::string& url) {
  PipeEnd end;
  TPL_ASSIGN_OR_RETURN(end.context, tpl::Context::Create(stream.options));
  TPL_ASSIGN_OR_RETURN(end.pipe,
                       end.context.Connect(url, {.paths = stream.paths}));
  return end;
}

std::vector<tpl::Tensor> TensorsOf(Payload& payload) {
  return {{.view = tpl::TensorView::Bytes(payload.data(), payload.size())}};
}

// The same in every process of a host.
int64_t SteadyNanoseconds() {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

}  // namespace

absl::Status PipeSink(const Stream& stream, const Announce& announce) {
  std::vector<Payload> payloads(stream.posted, Payload(stream.size));
  TPL_ASSIGN_OR_RETURN(const PipeEnd end, AcceptPipe(stream, announce));
  std::deque<tpl::Operation> receives;
  for (size_t done = 0, answers = 0;; ++done) {
    Payload& payload = payloads[done % stream.posted];
    if (stream.posted == 1) {
      TPL_RETURN_IF_ERROR(end.pipe.ReceiveInto(TensorsOf(payload)).status());
    } else {
      while (receives.size() < stream.posted) {
        receives.push_back(end.pipe.AsyncReceiveInto(
            TensorsOf(payloads[(done + receives.size()) % stream.posted])));
      }
      TPL_RETURN_IF_ERROR(receives.front().Wait());
      receives.pop_front();
    }
    if (payload[0] == 0) continue;
    TPL_RETURN_IF_ERROR(end.pipe.Send({}));
    if (++answers == 2) return CheckPayload(payload);
  }
}

absl::StatusOr<double> PipeSource(const Stream& stream,
                                  const std::string& url) {
  TPL_ASSIGN_OR_RETURN(const PipeEnd end, ConnectPipe(stream, url));
  return Pour(
      stream,
      [&](Payload& payload) {
        return end.pipe.Send({"", TensorsOf(payload)});
      },
      [&] { return end.pipe.ReceiveInto({}).status(); });
}

absl::StatusOr<double> QueuedSource(const Stream& stream,
                                    const std::string& url) {
  Payload more = NewPayload(stream.size);
  Payload last = more;
  last[0] = 1;
  TPL_ASSIGN_OR_RETURN(const PipeEnd end, ConnectPipe(stream, url));
  double rate = 0;
  for (const size_t count : {size_t{1}, stream.queued}) {  // A warm-up first.
    std::vector<tpl::Operation> sends(count);
    const Stopwatch stopwatch;
    for (size_t i = 0; i < count; ++i) {
      sends[i] =
          end.pipe.AsyncSend({"", TensorsOf(i + 1 < count ? more : last)});
    }
    absl::Status sent;
    for (const tpl::Operation& send : sends) sent.Update(send.Wait());
    TPL_RETURN_IF_ERROR(sent);
    TPL_RETURN_IF_ERROR(end.pipe.ReceiveInto({}).status());
    rate = BytesPerSecond(count * stream.size, stopwatch.Elapsed());
  }
  return rate;
}

absl::Status LatencySink(const Stream& stream, const Announce& announce) {
  Payload payload(stream.size);
  TPL_ASSIGN_OR_RETURN(const PipeEnd end, AcceptPipe(stream, announce));
  for (size_t i = 0; i < kLatencySamples; ++i) {
    TPL_RETURN_IF_ERROR(end.pipe.ReceiveInto(TensorsOf(payload)).status());
    TPL_RETURN_IF_ERROR(end.pipe.Send({std::to_string(SteadyNanoseconds())}));
  }
  return CheckPayload(payload);
}

absl::StatusOr<double> LatencySource(const Stream& stream,
                                     const std::string& url) {
  Payload payload = NewPayload(stream.size);
  TPL_ASSIGN_OR_RETURN(const PipeEnd end, ConnectPipe(stream, url));
  std::vector<double> samples;
  while (samples.size() < kLatencySamples) {
    std::this_thread::sleep_for(kTimeToPost);
    const int64_t start = SteadyNanoseconds();
    TPL_RETURN_IF_ERROR(end.pipe.Send({"", TensorsOf(payload)}));
    TPL_ASSIGN_OR_RETURN(const tpl::Message answer, end.pipe.Receive());
    samples.push_back(static_cast<double>(std::stoll(answer.metadata) - start));
  }
  return MedianOf(samples) / 1e9;
}

}  // namespace programs
