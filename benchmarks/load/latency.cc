// The round trip of one active pipe: by form, among idle pipes, and its tail.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "benchmarks/common/usage.h"
#include "benchmarks/load/echo.h"
#include "benchmarks/load/scenarios.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

// A pair of processes can be lucky in where its memory lies, for all its life,
// so the turns are spread over several pairs.
constexpr int kLatencyPairs = 7;
constexpr int kTurnsPerPair = 3;
constexpr RoundLimits kLatencyTurn = {.duration = absl::Milliseconds(20),
                                      .count = 20'000};
constexpr int kIdlePipes = 1000;

// Longer than ContextOptions::spin, so the last turn's threads are asleep.
constexpr absl::Duration kPauseBetweenTurns = absl::Milliseconds(3);

// The client of an EchoService, on a context of its own.
class TimedClient {
 public:
  absl::Status Connect(const Setting& setting, const EchoService& service,
                       const std::string& url) {
    form_ = service.form;
    TPL_ASSIGN_OR_RETURN(context_, tpl::Context::Create());
    idle_pipes_.resize(service.idle_pipes);
    for (tpl::Pipe& pipe : idle_pipes_) {
      TPL_ASSIGN_OR_RETURN(pipe, setting.Connect(context_, url));
      pipe.AsyncReceive({}, {});
    }
    TPL_ASSIGN_OR_RETURN(tpl::Pipe pipe, setting.Connect(context_, url));
    client_ = std::make_unique<EchoClient>(std::move(pipe));
    return TimeTurn().status();  // Warms up.
  }

  absl::StatusOr<Timings> TimeTurn() {
    absl::SleepFor(kPauseBetweenTurns);
    Timings timings;
    const Stopwatch stopwatch;
    absl::Duration last_answer;
    const auto record = [&] {
      const absl::Duration now = stopwatch.Elapsed();
      timings.Add(now - std::exchange(last_answer, now));
      return now < kLatencyTurn.duration &&
             timings.count() < kLatencyTurn.count;
    };
    if (form_ == Form::kCallbacks) {
      TPL_RETURN_IF_ERROR(client_->EchoFromCallbacks(record).get());
    } else {
      do {
        TPL_RETURN_IF_ERROR(client_->Echo());
      } while (record());
    }
    return timings;
  }

 private:
  Form form_ = Form::kBlocking;
  tpl::Context context_;
  std::vector<tpl::Pipe> idle_pipes_;
  std::unique_ptr<EchoClient> client_;
};

absl::Status CompareOnNewPairs(const Setting& setting,
                               const EchoService& subject,
                               const EchoService& baseline,
                               Comparison& medians) {
  TPL_ASSIGN_OR_RETURN(PeerProcess subject_server, StartEchoServer(subject));
  TPL_ASSIGN_OR_RETURN(PeerProcess baseline_server, StartEchoServer(baseline));
  const auto take_turns = [&]() -> absl::Status {
    TimedClient subject_client;
    TimedClient baseline_client;
    TPL_RETURN_IF_ERROR(
        subject_client.Connect(setting, subject, subject_server.url()));
    TPL_RETURN_IF_ERROR(
        baseline_client.Connect(setting, baseline, baseline_server.url()));
    for (int turn = 0; turn < setting.Turns(kTurnsPerPair); ++turn) {
      TPL_ASSIGN_OR_RETURN(Timings of_subject, subject_client.TimeTurn());
      TPL_ASSIGN_OR_RETURN(Timings of_baseline, baseline_client.TimeTurn());
      medians.AddTurn(of_subject.Median(), of_baseline.Median());
    }
    return absl::OkStatus();
  };
  TPL_RETURN_IF_ERROR(subject_server.Join(take_turns()));
  return baseline_server.Join(absl::OkStatus());
}

absl::StatusOr<Comparison> CompareMedians(const Setting& setting,
                                          const EchoService& subject,
                                          const EchoService& baseline) {
  Comparison medians;
  for (int pair = 0; pair < setting.Turns(kLatencyPairs); ++pair) {
    TPL_RETURN_IF_ERROR(CompareOnNewPairs(setting, subject, baseline, medians));
  }
  return medians;
}

absl::Status CompareTailWithMedian(const Setting& setting, Form form,
                                   const std::string& url, Comparison& tail) {
  TimedClient client;
  TPL_RETURN_IF_ERROR(client.Connect(setting, {.form = form}, url));
  for (int turn = 0; turn < setting.Turns(kTurnsPerPair); ++turn) {
    TPL_ASSIGN_OR_RETURN(Timings timings, client.TimeTurn());
    tail.AddTurn(timings.Quantile(0.99), timings.Median());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureCallbacks(const Setting& setting, Report& report) {
  TPL_ASSIGN_OR_RETURN(Comparison medians,
                       CompareMedians(setting, {.form = Form::kCallbacks},
                                      {.form = Form::kBlocking}));
  report.Print(medians.Ratio("median round trip", Mark::AtMost(2)));
  return absl::OkStatus();
}

absl::Status MeasureAmongIdlePipes(const Setting& setting, Report& report) {
  const int idle_pipes = setting.Scaled(kIdlePipes, 100);
  TPL_RETURN_IF_ERROR(AllowDescriptors(4 * idle_pipes));
  for (const Form form : {Form::kBlocking, Form::kCallbacks}) {
    TPL_ASSIGN_OR_RETURN(
        Comparison medians,
        CompareMedians(setting, {.form = form, .idle_pipes = idle_pipes},
                       {.form = form}));
    report.Print(medians.Ratio(
        absl::StrCat(idle_pipes, " idle pipes, ", NameOf(form), ", median"),
        Mark::AtMost(1.2)));
  }
  return absl::OkStatus();
}

absl::Status MeasureTail(const Setting& setting, Report& report) {
  for (const Form form : {Form::kBlocking, Form::kCallbacks}) {
    Comparison tail;
    for (int pair = 0; pair < setting.Turns(kLatencyPairs); ++pair) {
      TPL_ASSIGN_OR_RETURN(PeerProcess server, StartEchoServer({.form = form}));
      TPL_RETURN_IF_ERROR(server.Join(
          CompareTailWithMedian(setting, form, server.url(), tail)));
    }
    report.Print(tail.Ratio(NameOf(form), Mark::AtMost(3)));
  }
  return absl::OkStatus();
}

}  // namespace programs
