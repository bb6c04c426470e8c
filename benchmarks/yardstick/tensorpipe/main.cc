// The workloads over TensorPipe's API: yardstick_tensorpipe is built against
// TensorPipe, and yardstick_compat against this library's layer.

#include <tensorpipe/tensorpipe.h>

#include <cerrno>
#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "benchmarks/yardstick/tensorpipe/callback_end.h"
#include "benchmarks/yardstick/workload_spec.h"
#include "examples/common/command_line.h"
#include "examples/common/peer_process.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

namespace tp = tensorpipe;

constexpr char kIntroduction[] =
    R"(Usage: yardstick_tensorpipe ROUTE WORKLOAD BYTES TENSORS
       yardstick_compat ROUTE WORKLOAD BYTES TENSORS

Runs a workload of yardstick over TensorPipe's API: the first on TensorPipe,
and the second on tensorpipe_like.

Routes:
  shm     the transport shm and the channel basic
  cma     the transport shm and the channel cma
  tcp     the transport uv, on loopback, and the channel basic
)";

enum class Route { kShm, kCma, kTcp };

using AcceptedPipe = absl::StatusOr<std::shared_ptr<tp::Pipe>>;

void RegisterBackends(Route route, tp::Context& context) {
  if (route == Route::kTcp) {
    context.registerTransport(0, "uv", tp::transport::uv::create());
  } else {
    context.registerTransport(0, "shm", tp::transport::shm::create());
  }
  if (route == Route::kCma) {
    context.registerChannel(0, "cma", tp::channel::cma::create());
  } else {
    context.registerChannel(0, "basic", tp::channel::basic::create());
  }
}

AcceptedPipe Accept(tp::Listener& listener) {
  constexpr std::chrono::seconds kPatience(30);
  const auto promise = std::make_shared<std::promise<AcceptedPipe>>();
  std::future<AcceptedPipe> accepted = promise->get_future();
  listener.accept(
      [promise](const tp::Error& error, std::shared_ptr<tp::Pipe> pipe) {
        if (error) {
          promise->set_value(absl::UnavailableError(error.what()));
        } else {
          promise->set_value(std::move(pipe));
        }
      });
  if (accepted.wait_for(kPatience) != std::future_status::ready) {
    return absl::DeadlineExceededError("the client did not connect");
  }
  return accepted.get();
}

absl::Status Serve(const WorkloadSpec& spec, Route route,
                   const Announce& announce) {
  CallbackEnd end(spec);
  tp::Context context;
  RegisterBackends(route, context);
  const bool is_tcp = route == Route::kTcp;
  const std::shared_ptr<tp::Listener> listener =
      context.listen({is_tcp ? "uv://127.0.0.1" : "shm://"});
  announce(listener->url(is_tcp ? "uv" : "shm"));
  TPL_ASSIGN_OR_RETURN(std::shared_ptr<tp::Pipe> pipe, Accept(*listener));
  absl::Status result = end.Serve(std::move(pipe));
  context.join();
  return result;
}

absl::Status Measure(const WorkloadSpec& spec, Route route,
                     PeerProcess& server) {
  CallbackEnd end(spec);
  tp::Context context;
  RegisterBackends(route, context);
  // The pipe stays open until the server has read the goodbye.
  absl::Status result = server.Join(end.Measure(context.connect(server.url())));
  context.join();
  return result;
}

absl::StatusOr<Route> ParseRoute(const std::string& name) {
  if (name == "shm") return Route::kShm;
  if (name == "cma") return Route::kCma;
  if (name == "tcp") return Route::kTcp;
  return absl::InvalidArgumentError("ROUTE must be shm, cma or tcp");
}

absl::Status Run(const Operands& operands) {
  TPL_ASSIGN_OR_RETURN(const WorkloadSpec spec, WorkloadSpec::Parse(operands));
  TPL_ASSIGN_OR_RETURN(const Route route, ParseRoute(operands[0]));
  const auto serve = [&](const Announce& announce) {
    return Serve(spec, route, announce);
  };
  TPL_ASSIGN_OR_RETURN(PeerProcess server, PeerProcess::Start(serve));
  return Measure(spec, route, server);
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::CommandLine(program_invocation_short_name,
                               programs::kIntroduction)
      .Run(argc, argv, programs::Run);
}
