#include "tests/crowds/crowd.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tests/support/connect.h"
#include "tests/support/pattern.h"
#include "tests/support/watchdog.h"

namespace tensorpipe_like::test {
namespace {

constexpr size_t kNumberBytes = 1000;

}  // namespace

std::vector<Approach> AllApproaches() {
  return {{"TcpThenShm", kAnyTcpUrl, {}, "shm"},
          {"Tcp", kAnyTcpUrl, {.forbid = {"shm"}}, "tcp"},
          {"Shm", kAnyShmUrl, {}, "shm"}};
}

DescriptorLimit::DescriptorLimit(rlim_t limit) {
  getrlimit(RLIMIT_NOFILE, &before_);
  const rlimit wanted = {.rlim_cur = limit, .rlim_max = before_.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &wanted) != 0) {
    status_ = absl::ResourceExhaustedError(
        absl::StrCat("it needs ", limit, " descriptors, and the hard limit is ",
                     before_.rlim_max));
  }
}

DescriptorLimit::~DescriptorLimit() { setrlimit(RLIMIT_NOFILE, &before_); }

std::vector<absl::StatusOr<Pipe>> ConnectAtOnce(const Context& context,
                                                const std::string& url,
                                                const PathPolicy& paths,
                                                int count) {
  std::vector<absl::StatusOr<Pipe>> pipes(count);
  std::vector<Operation> connects;
  connects.reserve(count);
  for (absl::StatusOr<Pipe>& pipe : pipes) {
    connects.push_back(context.AsyncConnect(
        url, {.paths = paths},
        [&pipe](absl::StatusOr<Pipe> result) { pipe = std::move(result); }));
  }
  Checkpoint("waiting for the connects");
  for (const Operation& connect : connects) connect.Wait().IgnoreError();
  return pipes;
}

absl::Status SendNumber(const Pipe& pipe, int number) {
  const std::string bytes = PatternString(kNumberBytes, number);
  return pipe.Send(
      {.metadata = absl::StrCat(number),
       .tensors = {{.view = TensorView::Bytes(bytes.data(), bytes.size())}}});
}

absl::StatusOr<int> ReceiveNumber(const Pipe& pipe) {
  std::string bytes(kNumberBytes, '\0');
  const absl::StatusOr<Receipt> receipt = pipe.ReceiveInto(
      {{.view = TensorView::Bytes(bytes.data(), bytes.size())}});
  if (!receipt.ok()) return receipt.status();
  int number = 0;
  if (!absl::SimpleAtoi(receipt->metadata, &number)) {
    return absl::DataLossError("the metadata is no number");
  }
  absl::Status intact = CheckPattern(bytes.data(), bytes.size(), number);
  if (!intact.ok()) return intact;
  return number;
}

}  // namespace tensorpipe_like::test
