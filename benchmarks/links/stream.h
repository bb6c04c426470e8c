// A stream of equal messages from one process to another, which answers the
// last of the warm-up and the last of all.
#ifndef BENCHMARKS_LINKS_STREAM_H_
#define BENCHMARKS_LINKS_STREAM_H_

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "examples/common/peer_process.h"
#include "examples/common/timings.h"
#include "examples/common/units.h"
#include "tensorpipe_like/options.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {

struct Stream {
  size_t size = 0;
  absl::Duration warm_up = {};  // One message at least.
  absl::Duration duration = {};

  // The rest is for pipes.
  tensorpipe_like::ContextOptions options = {};
  tensorpipe_like::PathPolicy paths = {};
  size_t posted = 1;  // Receives at a time.
  size_t queued = 1;  // QueuedSource sends so many, whatever the duration.
  std::string listen_url = kLoopbackUrl;
};

// The sink listens. The source gives the bytes a second, or the seconds from a
// send to the end of its receive, which was posted well before.
using Sink = absl::Status(const Stream& stream, const Announce& announce);
using Source = absl::StatusOr<double>(const Stream& stream,
                                      const std::string& url);
Sink BareSink, PipeSink, LatencySink;
Source BareSource, PipeSource, QueuedSource, LatencySource;

// A message's first byte asks for an answer, and the rest is a pattern.
using Payload = std::vector<char>;

inline Payload NewPayload(size_t size) {
  Payload payload(size);
  for (size_t i = 0; i < size; ++i) payload[i] = static_cast<char>(i % 251);
  return payload;
}

inline absl::Status CheckPayload(Payload& payload) {
  payload[0] = 0;
  return payload == NewPayload(payload.size())
             ? absl::OkStatus()
             : absl::DataLossError("the bytes differ");
}

inline absl::StatusOr<double> Pour(
    const Stream& stream, const std::function<absl::Status(Payload&)>& send,
    const std::function<absl::Status()>& await_answer) {
  Payload payload = NewPayload(stream.size);
  double rate = 0;
  for (const absl::Duration duration : {stream.warm_up, stream.duration}) {
    const Stopwatch stopwatch;
    size_t bytes = 0;
    for (payload[0] = 0; payload[0] == 0; bytes += stream.size) {
      payload[0] = stopwatch.Elapsed() >= duration ? 1 : 0;
      TPL_RETURN_IF_ERROR(send(payload));
    }
    TPL_RETURN_IF_ERROR(await_answer());
    rate = BytesPerSecond(bytes, stopwatch.Elapsed());
  }
  return rate;
}

}  // namespace programs

#endif  // BENCHMARKS_LINKS_STREAM_H_
