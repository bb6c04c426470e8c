#include <nanobind/stl/unique_ptr.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "python/native/borrowed_shards.h"
#include "python/native/completion_queue.h"
#include "python/native/default_log.h"
#include "python/native/errors.h"
#include "python/native/handles.h"
#include "python/native/info_dicts.h"
#include "python/native/interpreter.h"
#include "python/native/option_dicts.h"
#include "tensorpipe_like/subscriber.h"

namespace tensorpipe_like::python {
namespace {

// The call that fetched it has a copy, which must not outlast the apply. The
// GIL guards it.
struct SharedUpdate {
  explicit SharedUpdate(Update fetched)
      : update(std::make_shared<Update>(std::move(fetched))) {}
  std::shared_ptr<Update> update;
};

uint64_t Shared(uint64_t version) { return version; }
SharedUpdate Shared(Update update) { return SharedUpdate(std::move(update)); }

// An Async call of a subscriber. It has the methods of PendingCall that an
// Operation uses, and they need the GIL.
class PullCall {
 public:
  PullCall(const CompletionQueue* completions, BorrowedShards borrowed)
      : borrowed_(std::move(borrowed)) {
    if (completions != nullptr) end_->PostTo(*completions);
  }
  PullCall(const PullCall&) = delete;
  PullCall& operator=(const PullCall&) = delete;
  ~PullCall() { Abandon(); }

  BorrowedShards& borrowed() { return borrowed_; }

  // `launch` takes the options and a callback.
  template <typename Launch>
  void Start(PullOptions options, Launch launch) {
    options.stop = stop_.get_token();
    options.on_progress = [this](CallProgress progress) {
      const std::lock_guard lock(progress_mutex_);
      progress_ = progress;
    };
    std::promise<Outcome> promise;
    std::shared_future<Outcome> outcome = promise.get_future();
    Check(launch(options, [promise = std::move(promise),
                           end = end_](auto result) mutable {
      promise.set_value(result.ok() ? Outcome(Shared(*std::move(result)))
                                    : Outcome(result.status()));
      end->End();
    }));
    outcome_ = std::move(outcome);
  }

  uint64_t token() const { return end_->token(); }
  bool PostTo(const CompletionQueue& queue) { return end_->PostTo(queue); }
  bool done() const { return AwaitEnd(absl::ZeroDuration()); }
  CallProgress progress() const {
    if (getpid() != process_) return {};
    const std::lock_guard lock(progress_mutex_);
    return progress_;
  }

  void Cancel() {
    if (!done()) WithoutGil([this] { stop_.request_stop(); });
  }
  bool Wait(absl::Duration timeout) const {
    return done() ||
           WaitLettingGreenletsRun(
               [this](absl::Duration slice) { return AwaitEnd(slice); },
               timeout);
  }

  // Cancels it, and waits until it is done, whatever signals come.
  void Abandon() {
    Cancel();
    if (!done()) WithoutGil([this] { outcome_.wait(); });
  }

  // Once it is done.
  absl::Status status() {
    if (getpid() != process_)
      return absl::FailedPreconditionError(
          "the call was inherited through fork()");
    if (!status_.has_value()) {
      status_ = outcome_.get().status();
      status_->Update(borrowed_.arrays.EndBorrows(writes && status_->ok()));
    }
    return *status_;
  }
  nb::object Result() {
    Wait(absl::InfiniteDuration());
    Check(status());
    return std::visit([](const auto& value) { return nb::cast(value); },
                      *outcome_.get());
  }
  void DropArrays() {
    status().IgnoreError();
    const BorrowedShards returned = std::exchange(borrowed_, {});
  }

  bool writes = false;

 private:
  using Outcome = absl::StatusOr<std::variant<uint64_t, SharedUpdate>>;

  bool AwaitEnd(absl::Duration timeout) const {
    return !outcome_.valid() || getpid() != process_ ||
           outcome_.wait_for(absl::ToChronoNanoseconds(timeout)) ==
               std::future_status::ready;
  }

  const pid_t process_ = getpid();
  BorrowedShards borrowed_;
  const std::shared_ptr<EndNotice> end_ = std::make_shared<EndNotice>();
  std::stop_source stop_;
  mutable std::mutex progress_mutex_;
  CallProgress progress_;
  std::shared_future<Outcome> outcome_;
  std::optional<absl::Status> status_;
};

struct SubscriberHandle {
  SubscriberHandle(nb::handle given_urls, const nb::dict& given) {
    const std::vector<std::string> urls = ReadStrs(given_urls, "a URL");
    SubscriberOptions options = {
        .connect = ReadPeerOptions<ConnectOptions>(given),
        .listen = ReadPeerOptions<ListenOptions>(given)};
    options.wait_for_listener = nb::cast<bool>(given["wait_for_listener"]);
    options.listen.insecure = nb::cast<bool>(given["insecure"]);
    // For a connect, "*" takes any certificate, as a listener does by default.
    if (std::erase(options.listen.allowed_peers, "*") > 0)
      options.listen.allowed_peers.clear();
    ReadOption(given, "relay", ReadStr, options.relay);
    ReadOption(given, "peer_timeout", ReadSeconds,
               options.context.peer_timeout);
    UseDefaultLog(options.context);
    subscriber =
        Check(WithoutGil([&] { return Subscriber::Create(urls, options); }));
  }
  SubscriberHandle(const SubscriberHandle&) = delete;
  SubscriberHandle& operator=(const SubscriberHandle&) = delete;
  ~SubscriberHandle() { Close(); }

  void Close() const {
    WithoutGil([this] { subscriber.Close(); });
    FlushDefaultLog();
  }

  Subscriber subscriber;
};

PullOptions ReadPullOptions(const nb::dict& given) {
  PullOptions options = {.in_place = nb::cast<bool>(given["in_place"])};
  ReadOption(given, "timeout", ReadSeconds, options.timeout);
  ReadOption(given, "name", ReadStr, options.name);
  ReadOption(given, "min_version", ReadCount, options.min_version);
  ReadOption(given, "max_version", ReadCount, options.max_version);
  return options;
}

BorrowedShards BorrowTargets(const nb::tuple& flat, nb::handle stream,
                             bool is_for_module) {
  BorrowedShards targets(flat, stream);
  if (!is_for_module) targets.arrays.RefuseExtraState();
  return targets;
}

std::unique_ptr<PullCall> AwaitVersion(const SubscriberHandle& self,
                                       const nb::dict& given) {
  auto call = std::make_unique<PullCall>(nullptr, BorrowedShards());
  call->Start(ReadPullOptions(given), [&](const auto& options, auto callback) {
    return self.subscriber.AsyncAwaitVersion(options, std::move(callback));
  });
  return call;
}

template <bool kWrites>
std::unique_ptr<PullCall> StartPull(const SubscriberHandle& self,
                                    const CompletionQueue* completions,
                                    const nb::tuple& flat, nb::handle stream,
                                    bool is_for_module, const nb::dict& given) {
  auto call = std::make_unique<PullCall>(
      completions, BorrowTargets(flat, stream, is_for_module));
  const BorrowedShards& targets = call->borrowed();
  call->writes = kWrites;
  // The end of such a call could come after the program has used its targets.
  if (kWrites && completions != nullptr) targets.arrays.NoteWrites();
  call->Start(ReadPullOptions(given), [&](const auto& options, auto callback) {
    if constexpr (kWrites) {
      return self.subscriber.AsyncPull(targets.shards, options,
                                       std::move(callback));
    } else {
      return self.subscriber.AsyncFetch(targets.shards, options,
                                        std::move(callback));
    }
  });
  return call;
}

void ApplyUpdate(const SharedUpdate& shared, const nb::tuple& flat,
                 nb::handle stream, bool is_for_module, nb::list written) {
  BorrowedShards targets = BorrowTargets(flat, stream, is_for_module);
  Update update = *shared.update;
  Check(WithoutGil([&] { return update.Apply(targets.shards); }));
  *shared.update = {};
  WithoutGil([&update] { update = {}; });
  Check(targets.arrays.EndBorrows(/*written=*/true));
  written.append(true);
  targets.arrays.NoteWrites();
}

void BindPullCall(nb::module_& module) {
  const nb::call_guard<ExitGuard> guard;
  nb::class_<PullCall>(module, "PullCall")
      .def_prop_ro("token", &PullCall::token)
      .def_prop_ro("manual", [](const PullCall& /*self*/) { return false; })
      .def("post_to", &PullCall::PostTo)
      // A pull has its own thread, so an event loop has nothing to step for it.
      .def("join", [](const PullCall& /*self*/, nb::handle /*assistant*/) {})
      .def("reported", &PullCall::done)
      .def("done", &PullCall::done)
      .def("progress",
           [](const PullCall& self) { return ToTuple(self.progress()); })
      .def("cancel", &PullCall::Cancel)
      .def("abandon", &PullCall::Abandon)
      .def("error", [](PullCall& self) { return ToException(self.status()); })
      .def("drop_arrays", &PullCall::DropArrays, guard)
      .def("result", &PullCall::Result, guard)
      .def(
          "wait",
          [](const PullCall& self, nb::handle timeout) {
            return self.Wait(ReadSeconds(timeout, "timeout"));
          },
          nb::arg("timeout").none(), guard)
      .def(
          "note_writes",
          [](PullCall& self, bool is_sure) {
            self.borrowed().arrays.NoteWrites(is_sure ? Write::kSure
                                                      : Write::kPossible);
          },
          guard);
}

}  // namespace

void BindSubscriber(nb::module_& module) {
  BindPullCall(module);
  const nb::call_guard<ExitGuard> guard;
  const auto any = [](const char* name) { return nb::arg(name).none(); };
  nb::class_<SharedUpdate>(module, "Update")
      .def("version",
           [](const SharedUpdate& self) { return self.update->version(); })
      .def("apply", &ApplyUpdate, nb::arg("flat"), any("stream"),
           nb::arg("is_for_module"), nb::arg("written"), guard);
  nb::class_<SubscriberHandle>(module, "Subscriber",
                               nb::is_weak_referenceable())
      .def(nb::init<nb::handle, const nb::dict&>(), any("urls"),
           nb::arg("options"), guard)
      .def("await_version", &AwaitVersion, guard)
      .def("fetch", &StartPull<false>, any("completions"), nb::arg("flat"),
           any("stream"), nb::arg("is_for_module"), nb::arg("options"), guard)
      .def("pull", &StartPull<true>, any("completions"), nb::arg("flat"),
           any("stream"), nb::arg("is_for_module"), nb::arg("options"), guard)
      .def("counters",
           [](const SubscriberHandle& self) {
             const SubscriberCounters counters = self.subscriber.counters();
             return nb::make_tuple(counters.publisher_bytes,
                                   counters.relay_bytes,
                                   counters.handed_over_bytes);
           })
      .def(
          "describe",
          [](const SubscriberHandle& self) {
            return ToDict(WithoutGil(
                [&] { return self.subscriber.context().Describe(); }));
          },
          guard)
      .def("close", &SubscriberHandle::Close, guard)
      .def("linger", &SubscriberHandle::Close);
}

}  // namespace tensorpipe_like::python
