#include "benchmarks/yardstick/workload.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "examples/common/timings.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kWordBytes = sizeof(uint64_t);
constexpr size_t kMaxArenaBytes = size_t{64} << 30;

size_t MessagesPerRound(const WorkloadSpec& spec) {
  return spec.pattern == Pattern::kStream ? 64 : 1;
}

// Tensors are 64-byte aligned, as PyTorch's are, and never adjacent.
size_t Pitch(const WorkloadSpec& spec) {
  constexpr size_t kAlignment = 64;
  return ((spec.tensor_bytes + kAlignment - 1) / kAlignment + 1) * kAlignment;
}

// About 300 MB of traffic, where a tensor's fixed cost counts as 8 KiB.
int CountRounds(const WorkloadSpec& spec) {
  const size_t round_cost =
      (spec.tensor_bytes + 8192) * spec.tensor_count * MessagesPerRound(spec);
  return static_cast<int>(
      std::clamp<size_t>(300'000'000 / round_cost, 12, 5000));
}

}  // namespace

absl::StatusOr<WorkloadSpec> WorkloadSpec::Parse(
    const std::string& pattern, const std::string& tensor_bytes,
    const std::string& tensor_count, const char* page_offset) {
  WorkloadSpec spec;
  if (pattern != "echo" && pattern != "stream") {
    return absl::InvalidArgumentError("WORKLOAD must be echo or stream");
  }
  spec.pattern = pattern == "echo" ? Pattern::kEcho : Pattern::kStream;
  TPL_ASSIGN_OR_RETURN(spec.tensor_bytes, ParseSize(tensor_bytes));
  if (spec.tensor_bytes % kWordBytes != 0) {
    return absl::InvalidArgumentError("BYTES must be a multiple of 8");
  }
  TPL_ASSIGN_OR_RETURN(spec.tensor_count, ParseCount(tensor_count));
  if (Pitch(spec) >
      kMaxArenaBytes / spec.tensor_count / MessagesPerRound(spec)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the workload needs over ", FormatSize(kMaxArenaBytes)));
  }
  if (page_offset != nullptr &&
      !absl::SimpleAtoi(page_offset, &spec.page_offset)) {
    return absl::InvalidArgumentError(
        "YARDSTICK_OFFSET must be a whole number");
  }
  spec.page_offset %= kPageBytes;
  return spec;
}

Workload::Workload(const WorkloadSpec& spec)
    : spec_(spec),
      messages_(MessagesPerRound(spec), Buffers(spec.tensor_count)),
      arena_(Pitch(spec) * spec.tensor_count * messages_.size() +
             2 * kPageBytes),
      rounds_(CountRounds(spec)) {
  const auto address = reinterpret_cast<uintptr_t>(arena_.data());
  size_t position = -address % kPageBytes + spec.page_offset;
  for (Buffers& message : messages_) {
    for (char*& tensor : message) {
      tensor = &arena_[position];
      position += Pitch(spec);
    }
  }
}

absl::StatusOr<absl::Duration> Workload::RunClient(const Step& send_request,
                                                   const Step& receive_answer) {
  const bool is_echo = spec_.pattern == Pattern::kEcho;
  const int warm_up_rounds = rounds_ / 4;
  Timings timings;
  for (int round = 0; round < rounds_; ++round) {
    Renew(round, Leg::kRequest);
    const Stopwatch stopwatch;
    TPL_RETURN_IF_ERROR(send_request());
    TPL_RETURN_IF_ERROR(receive_answer());
    const absl::Duration elapsed = stopwatch.Elapsed();
    if (round >= warm_up_rounds && !IsThorough(round)) timings.Add(elapsed);
    if (is_echo) TPL_RETURN_IF_ERROR(Verify(round, Leg::kAnswer));
  }
  return timings.Median() / (is_echo ? 2 : messages_.size());
}

absl::Status Workload::RunServer(const Step& receive_request,
                                 const Step& send_answer) {
  for (int round = 0; round < rounds_; ++round) {
    TPL_RETURN_IF_ERROR(receive_request());
    TPL_RETURN_IF_ERROR(Verify(round, Leg::kRequest));
    if (spec_.pattern == Pattern::kEcho) Renew(round, Leg::kAnswer);
    TPL_RETURN_IF_ERROR(send_answer());
  }
  return absl::OkStatus();
}

template <typename Visitor>
void Workload::VisitWords(int round, Leg leg, Visitor visit) const {
  constexpr uint64_t kScrambler = 0x9e3779b97f4a7c15;
  const uint64_t pass = 2 * round + (leg == Leg::kRequest ? 1 : 2);
  uint64_t serial = pass << 40;
  for (const Buffers& message : messages_) {
    if (!IsThorough(round)) {
      visit(message.back() + spec_.tensor_bytes - kWordBytes, ++serial);
      continue;
    }
    for (char* tensor : message) {
      for (size_t at = 0; at < spec_.tensor_bytes; at += kWordBytes) {
        visit(tensor + at, ++serial * kScrambler);
      }
    }
  }
}

void Workload::Renew(int round, Leg leg) {
  VisitWords(round, leg, [](char* word, uint64_t value) {
    std::memcpy(word, &value, kWordBytes);
  });
}

absl::Status Workload::Verify(int round, Leg leg) const {
  bool intact = true;
  VisitWords(round, leg, [&intact](const char* word, uint64_t value) {
    intact &= std::memcmp(word, &value, kWordBytes) == 0;
  });
  if (intact) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("a tensor arrived with wrong bytes in round ", round));
}

}  // namespace programs
