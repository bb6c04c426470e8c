// Times the library as a user meets it: the public API, default options and
// tensors on the ordinary heap.

#include <string>
#include <vector>

#include "benchmarks/yardstick/workload.h"
#include "examples/common/command_line.h"
#include "examples/common/peer_process.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

namespace tpl = tensorpipe_like;

constexpr char kIntroduction[] =
    R"(Usage: yardstick ROUTE WORKLOAD BYTES TENSORS

Moves messages of TENSORS tensors, each of BYTES, between two processes, checks
them, and prints the median time of one message, one way, in microseconds.

Routes:
  local   a loopback URL and default options
  tcp     the same, with the same-host paths (shm, cma, xth) forbidden

Workloads:
  echo    one message, there and back
  stream  64 messages one way, all in flight, and then an acknowledgement

YARDSTICK_OFFSET, in the environment, sets where in its page the first tensor
starts. The default is 1024. With YARDSTICK_CPU=1 each end also prints, on
standard error, its CPU seconds for each GiB moved in the timed rounds.
)";

// One end of the workload, on a pipe.
class End {
 public:
  explicit End(const WorkloadSpec& spec)
      : is_echo_(spec.pattern == Pattern::kEcho), workload_(spec) {
    for (const Workload::Buffers& buffers : workload_.messages()) {
      tpl::Message& message = messages_.emplace_back();
      for (char* buffer : buffers) {
        message.tensors.push_back(
            {.view = tpl::TensorView::Bytes(buffer, spec.tensor_bytes)});
      }
    }
  }

  absl::StatusOr<absl::Duration> RunClient(const tpl::Pipe& pipe) {
    return workload_.RunClient(
        [&] { return is_echo_ ? pipe.Send(answer()) : SendAll(pipe); },
        [&] { return pipe.ReceiveInto(answer().tensors).status(); });
  }

  absl::Status RunServer(const tpl::Pipe& pipe) {
    return workload_.RunServer(
        [&] {
          return is_echo_ ? pipe.ReceiveInto(answer().tensors).status()
                          : ReceiveAll(pipe);
        },
        [&] { return pipe.Send(answer()); });
  }

 private:
  // An echo's request and answer are the same message.
  const tpl::Message& answer() const {
    return is_echo_ ? messages_.front() : acknowledgement_;
  }

  absl::Status SendAll(const tpl::Pipe& pipe) {
    for (const tpl::Message& message : messages_) {
      in_flight_.push_back(pipe.AsyncSend(message));
    }
    return WaitForAll();
  }

  absl::Status ReceiveAll(const tpl::Pipe& pipe) {
    for (const tpl::Message& message : messages_) {
      in_flight_.push_back(pipe.AsyncReceiveInto(message.tensors));
    }
    return WaitForAll();
  }

  absl::Status WaitForAll() {
    absl::Status status;
    for (const tpl::Operation& operation : in_flight_) {
      status.Update(operation.Wait());
    }
    in_flight_.clear();
    return status;
  }

  bool is_echo_;
  Workload workload_;
  std::vector<tpl::Message> messages_;
  tpl::Message acknowledgement_;
  std::vector<tpl::Operation> in_flight_;
};

absl::Status Serve(const WorkloadSpec& spec, const tpl::PathPolicy& paths,
                   const Announce& announce) {
  End end(spec);
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       context.Listen(kLoopbackUrl, {.paths = paths}));
  announce(listener.url());
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe, listener.Accept());
  TPL_RETURN_IF_ERROR(end.RunServer(pipe));
  return pipe.Close();
}

absl::Status Measure(const WorkloadSpec& spec, const tpl::PathPolicy& paths,
                     const std::string& url) {
  End end(spec);
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe,
                       context.Connect(url, {.paths = paths}));
  TPL_ASSIGN_OR_RETURN(const absl::Duration median, end.RunClient(pipe));
  TPL_RETURN_IF_ERROR(pipe.Close());
  PrintFigure(median);
  return absl::OkStatus();
}

absl::StatusOr<tpl::PathPolicy> ParseRoute(const std::string& route) {
  if (route == "local") return tpl::PathPolicy{};
  if (route == "tcp") return tpl::PathPolicy{.forbid = {"shm", "cma", "xth"}};
  return absl::InvalidArgumentError("ROUTE must be local or tcp");
}

absl::Status Run(const Operands& operands) {
  TPL_ASSIGN_OR_RETURN(const WorkloadSpec spec, WorkloadSpec::Parse(operands));
  TPL_ASSIGN_OR_RETURN(const tpl::PathPolicy paths, ParseRoute(operands[0]));
  const auto serve = [&](const Announce& announce) {
    return Serve(spec, paths, announce);
  };
  TPL_ASSIGN_OR_RETURN(PeerProcess server, PeerProcess::Start(serve));
  return server.Join(Measure(spec, paths, server.url()));
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::CommandLine("yardstick", programs::kIntroduction)
      .Run(argc, argv, programs::Run);
}
