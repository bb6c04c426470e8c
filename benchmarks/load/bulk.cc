// A small echo on one pipe, while another pipe between the same two contexts
// streams large tensors. All but the echo's client is callbacks.

#include <atomic>
#include <cstdint>
#include <future>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "benchmarks/load/echo.h"
#include "benchmarks/load/payload.h"
#include "benchmarks/load/scenarios.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr int kBulkTurns = 5;
constexpr absl::Duration kBulkTurn = absl::Milliseconds(250);
constexpr absl::Duration kProbeInterval = absl::Microseconds(500);

// One end of the stream.
struct BulkEnd {
  explicit BulkEnd(size_t bytes) : payload({.tensor_bytes = bytes}) {}

  Payload payload;
  tpl::Pipe pipe;
  std::atomic<bool> keeps_sending = false;
  std::atomic<uint64_t> sent_messages = 0;
};

void ReceiveBulk(BulkEnd& end, std::promise<absl::Status> result) {
  end.pipe.AsyncReceiveInto(
      end.payload.message().tensors, {},
      [&end, result = std::move(result)](
          const absl::StatusOr<tpl::Receipt>& receipt) mutable {
        const absl::Status status =
            receipt.ok() ? end.payload.CheckNextStamp() : receipt.status();
        if (status.ok()) return ReceiveBulk(end, std::move(result));
        result.set_value(UnlessPeerClosed(status));
      });
}

void SendBulk(BulkEnd& end, std::promise<absl::Status> result) {
  end.payload.StampNext();
  end.pipe.AsyncSend(
      end.payload.message(), {},
      [&end, result = std::move(result)](const absl::Status& status) mutable {
        ++end.sent_messages;
        if (!status.ok() || !end.keeps_sending) return result.set_value(status);
        SendBulk(end, std::move(result));
      });
}

// Starts one of the two above.
std::future<absl::Status> StartBulk(void (*loop)(BulkEnd&,
                                                 std::promise<absl::Status>),
                                    BulkEnd& end) {
  std::promise<absl::Status> promise;
  std::future<absl::Status> result = promise.get_future();
  loop(end, std::move(promise));
  return result;
}

absl::Status ServeBulk(size_t bytes, const Announce& announce) {
  BulkEnd bulk(bytes);
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       ListenOnLoopback(context, announce));
  TPL_ASSIGN_OR_RETURN(bulk.pipe, listener.Accept());
  TPL_ASSIGN_OR_RETURN(tpl::Pipe small, listener.Accept());
  std::future<absl::Status> echoes = AnswerFromCallbacks(std::move(small));
  TPL_RETURN_IF_ERROR(StartBulk(ReceiveBulk, bulk).get());
  TPL_RETURN_IF_ERROR(echoes.get());
  return bulk.payload.CheckAll();
}

// A slow echo also counts for those that would have been sent during it, or one
// long stall would vanish among many quick samples.
void RecordProbe(absl::Duration wait, Timings& timings) {
  do {
    timings.Add(wait);
    wait -= kProbeInterval;
  } while (wait > absl::ZeroDuration());
}

// Blocking echoes come at intervals, from a third busy thread. Those from
// callbacks follow on each other, and need no thread of their own.
absl::Status Probe(const Setting& setting, Form form, EchoClient& client,
                   Timings& timings) {
  const Stopwatch turn;
  const absl::Duration length = setting.Scaled(kBulkTurn, 10);
  if (form == Form::kCallbacks) {
    absl::Duration last_answer;
    const auto record = [&] {
      const absl::Duration now = turn.Elapsed();
      RecordProbe(now - std::exchange(last_answer, now), timings);
      return now < length;
    };
    return client.EchoFromCallbacks(record).get();
  }
  do {
    absl::SleepFor(kProbeInterval);
    const Stopwatch stopwatch;
    TPL_RETURN_IF_ERROR(client.Echo());
    RecordProbe(stopwatch.Elapsed(), timings);
  } while (turn.Elapsed() < length);
  return absl::OkStatus();
}

// A quantile of the round trips beside the stream, less one of those alone.
class AddedDelay {
 public:
  AddedDelay(double beside_quantile, double alone_quantile)
      : beside_quantile_(beside_quantile), alone_quantile_(alone_quantile) {}

  void AddTurn(Timings& beside, Timings& alone) {
    beside_.Add(beside.Quantile(beside_quantile_));
    alone_.Add(alone.Quantile(alone_quantile_));
    added_.Add(beside.Quantile(beside_quantile_) -
               alone.Quantile(alone_quantile_));
  }

  Row ToRow(const std::string& what, std::optional<Mark> mark) {
    return {.what = what,
            .subject = FormatTime(beside_.Median()),
            .baseline = FormatTime(alone_.Median()),
            .figure = absl::ToDoubleMilliseconds(added_.Median()),
            .unit = "ms",
            .mark = mark};
  }

 private:
  double beside_quantile_;
  double alone_quantile_;
  Timings beside_;
  Timings alone_;
  Timings added_;
};

absl::Status ReportDelay(const Setting& setting, Form form, size_t bytes,
                         const std::string& url, Report& report) {
  BulkEnd bulk(bytes);
  bulk.payload.Fill();
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(bulk.pipe, setting.Connect(context, url));
  TPL_ASSIGN_OR_RETURN(tpl::Pipe small, setting.Connect(context, url));
  EchoClient client(std::move(small));
  AddedDelay median(0.5, 0.5);
  // Less the median, since a noisy tail in the baseline would hide a delay.
  AddedDelay tail_over_median(0.99, 0.5);
  absl::Duration streaming;
  for (int turn = 0; turn < setting.Turns(kBulkTurns); ++turn) {
    Timings alone;
    Timings beside;
    TPL_RETURN_IF_ERROR(Probe(setting, form, client, alone));
    const Stopwatch stopwatch;
    bulk.keeps_sending = true;
    std::future<absl::Status> stream = StartBulk(SendBulk, bulk);
    absl::Status status = Probe(setting, form, client, beside);
    bulk.keeps_sending = false;
    status.Update(stream.get());
    TPL_RETURN_IF_ERROR(status);
    streaming += stopwatch.Elapsed();
    median.AddTurn(beside, alone);
    tail_over_median.AddTurn(beside, alone);
  }
  // The rate shows whether quick echoes were bought by starving the stream.
  const std::string what = absl::StrFormat(
      "%s, %s (%s, %s), ", NameOf(form), FormatSize(bytes),
      ChannelsOf(bulk.pipe),
      FormatRate(BytesPerSecond(bulk.sent_messages * bytes, streaming)));
  report.Print(median.ToRow(what + "median", {}));
  report.Print(tail_over_median.ToRow(what + "p99", Mark::AtMost(1)));
  return bulk.pipe.Close();
}

}  // namespace

absl::Status MeasureBesideBulk(const Setting& setting, Report& report) {
  for (const size_t size : {size_t{64} << 20, size_t{256} << 20}) {
    const size_t bytes = setting.Scaled(size, 256);
    const auto serve = [bytes](const Announce& announce) {
      return ServeBulk(bytes, announce);
    };
    for (const Form form : {Form::kCallbacks, Form::kBlocking}) {
      TPL_ASSIGN_OR_RETURN(PeerProcess server, PeerProcess::Start(serve));
      TPL_RETURN_IF_ERROR(
          server.Join(ReportDelay(setting, form, bytes, server.url(), report)));
    }
  }
  return absl::OkStatus();
}

}  // namespace programs
