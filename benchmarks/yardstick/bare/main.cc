// The floor of each route: the workloads with no framing and no queues.

#include <string>

#include "benchmarks/yardstick/bare/memory_routes.h"
#include "benchmarks/yardstick/bare/socket_routes.h"
#include "benchmarks/yardstick/workload_spec.h"
#include "examples/common/command_line.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr char kIntroduction[] =
    R"(Usage: yardstick_bare ROUTE WORKLOAD BYTES TENSORS

Runs a workload of yardstick with no library.

Routes:
  ring    two overlapping copies, through slots in shared memory
  cma     the receiver pulls with process_vm_readv()
  spin    a TCP socket on loopback, whose calls are retried
  sleep   the same, with calls that block
)";

absl::Status Run(const Operands& operands) {
  TPL_ASSIGN_OR_RETURN(const WorkloadSpec spec, WorkloadSpec::Parse(operands));
  const std::string& route = operands[0];
  if (route == "ring") return RunOverRing(spec);
  if (route == "cma") return RunOverPulls(spec);
  if (route == "spin") return RunOverSocket(spec, Waiting::kSpin);
  if (route == "sleep") return RunOverSocket(spec, Waiting::kSleep);
  return absl::InvalidArgumentError("ROUTE must be ring, cma, spin or sleep");
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::CommandLine("yardstick_bare", programs::kIntroduction)
      .Run(argc, argv, programs::Run);
}
