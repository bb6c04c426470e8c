#include "benchmarks/yardstick/workload_spec.h"

#include <cstdint>
#include <cstdlib>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr size_t kMaxArenaBytes = size_t{64} << 30;

absl::Status ReadEnvironment(WorkloadSpec& spec) {
  const char* const offset = std::getenv("YARDSTICK_OFFSET");
  if (offset != nullptr && !absl::SimpleAtoi(offset, &spec.page_offset)) {
    return absl::InvalidArgumentError(
        "YARDSTICK_OFFSET must be a whole number");
  }
  spec.page_offset %= kPageBytes;
  const char* const cpu = std::getenv("YARDSTICK_CPU");
  if (cpu != nullptr && !absl::SimpleAtob(cpu, &spec.prints_cpu_time)) {
    return absl::InvalidArgumentError("YARDSTICK_CPU must be 0 or 1");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<WorkloadSpec> WorkloadSpec::Parse(const Operands& operands) {
  TPL_RETURN_IF_ERROR(
      ExpectOperands(operands, {"ROUTE", "WORKLOAD", "BYTES", "TENSORS"}));
  const std::string& name = operands[1];
  if (name != "echo" && name != "stream") {
    return absl::InvalidArgumentError("WORKLOAD must be echo or stream");
  }
  WorkloadSpec spec;
  spec.pattern = name == "echo" ? Pattern::kEcho : Pattern::kStream;
  TPL_ASSIGN_OR_RETURN(spec.tensor_bytes, ParseSize(operands[2]));
  if (spec.tensor_bytes % sizeof(uint64_t) != 0) {
    return absl::InvalidArgumentError("BYTES must be a multiple of 8");
  }
  TPL_ASSIGN_OR_RETURN(spec.tensor_count, ParseCount(operands[3]));
  if (spec.Pitch() >
      kMaxArenaBytes / spec.tensor_count / spec.MessagesPerRequest()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the workload needs over ", FormatSize(kMaxArenaBytes)));
  }
  TPL_RETURN_IF_ERROR(ReadEnvironment(spec));
  return spec;
}

}  // namespace programs
