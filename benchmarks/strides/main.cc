// Times strided CPU tensors beside contiguous ones, between two processes.
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/common/command_line.h"
#include "examples/common/paths.h"
#include "examples/common/peer_process.h"
#include "examples/common/pipe_flags.h"
#include "examples/common/timings.h"
#include "examples/common/units.h"
#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

constexpr char kIntroduction[] = R"(Usage: strides [FLAGS]

Sends 64 MiB of 4-byte elements from and to various views, in turns, and prints
the median time until the receiver has answered. It fails unless a transposed
matrix is twice as fast as with a naive pack, and rows of 1 KiB or more reach
80% of the contiguous rate.
)";

constexpr int64_t kSide = 4096;
constexpr int64_t kElements = kSide * kSide;

// A matrix in a buffer of twice its size.
struct Matrix {
  static Matrix Dense(int64_t columns) { return {columns, columns, 1}; }
  static Matrix Rows(int64_t columns) { return {columns, 2 * columns, 1}; }
  static Matrix Transposed() { return {kSide, 1, kSide}; }

  tpl::Tensor In(uint32_t* buffer) const {
    tpl::TensorView view =
        tpl::TensorView::Of(buffer, {kElements / columns, columns});
    view.strides = {row_stride, column_stride};
    return {.view = view};
  }

  // Calls `visit(index, place)` for each element, in row-major order.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (int64_t row = 0; row < kElements / columns; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        visit(row * columns + column,
              row * row_stride + column * column_stride);
      }
    }
  }

  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

struct Case {
  std::string name;
  Matrix source;
  Matrix target;
  double mark = 0;  // The least speed, as a share of that of case `beside`.
  size_t beside = 0;
  bool packs_by_hand = false;
};

std::vector<Case> AllCases() {
  const Matrix square = Matrix::Dense(kSide);
  std::vector<Case> cases = {
      {"contiguous", square, square},
      {.name = "transposed, packed by hand",
       .source = Matrix::Transposed(),
       .target = square,
       .packs_by_hand = true},
      {"transposed source", Matrix::Transposed(), square, 2, 1},
      {"transposed target", square, Matrix::Transposed(), 2, 1}};
  for (const int64_t bytes : {256, 1 << 10, 4 << 10, 64 << 10}) {
    const Matrix rows = Matrix::Rows(bytes / 4);
    const Matrix dense = Matrix::Dense(bytes / 4);
    const double mark = bytes >= 1024 ? 0.8 : 0;
    cases.push_back({"source rows of " + FormatSize(bytes), rows, dense, mark});
    cases.push_back({"target rows of " + FormatSize(bytes), dense, rows, mark});
  }
  return cases;
}

// Each element of the sender's buffer holds its own place.
absl::Status CheckMatrix(const Case& each,
                         const std::vector<uint32_t>& buffer) {
  bool same = true;
  const Matrix& source = each.source;
  each.target.ForEach([&](int64_t index, int64_t place) {
    same &= buffer[place] == index / source.columns * source.row_stride +
                                 index % source.columns * source.column_stride;
  });
  return same ? absl::OkStatus()
              : absl::DataLossError(each.name + ": wrong data");
}

// Round 0 warms up, and is checked.
absl::Status ReceiveRounds(const PipeFlags& flags, size_t rounds,
                           const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       flags.Listen(context, kLoopbackUrl));
  announce(listener.url());
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe, listener.Accept());
  std::vector<uint32_t> buffer(2 * kElements);
  for (size_t round = 0; round <= rounds; ++round) {
    for (const Case& each : AllCases()) {
      TPL_RETURN_IF_ERROR(
          pipe.ReceiveInto({each.target.In(buffer.data())}).status());
      if (round == 0) TPL_RETURN_IF_ERROR(CheckMatrix(each, buffer));
      TPL_RETURN_IF_ERROR(pipe.Send({}));
    }
  }
  return pipe.Close();
}

absl::Status Report(const std::vector<Case>& cases,
                    std::vector<Timings>& timings) {
  absl::PrintF("%-28s %8s %8s %6s  %s\n", "view", "ms", "speed", "mark",
               "beside");
  absl::Status verdict;
  for (size_t i = 0; i < cases.size(); ++i) {
    const Case& each = cases[i];
    const double speed =
        absl::FDivDuration(timings[each.beside].Median(), timings[i].Median());
    absl::PrintF("%-28s %8.2f %8.2f %6s  %s\n", each.name,
                 absl::ToDoubleMilliseconds(timings[i].Median()), speed,
                 each.mark > 0 ? absl::StrFormat("%.2f", each.mark) : "",
                 cases[each.beside].name);
    if (speed < each.mark) verdict = absl::AbortedError("a mark is missed");
  }
  return verdict;
}

absl::StatusOr<std::vector<Timings>> SendRounds(const std::string& url,
                                                const PipeFlags& flags,
                                                size_t rounds, bool shared) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const tpl::Pipe pipe,
                       context.Connect(url, flags.connect_options()));
  constexpr size_t kBytes = 3 * kElements * sizeof(uint32_t);
  TPL_ASSIGN_OR_RETURN(const auto cpu, context.device_types().Find("cpu"));
  TPL_ASSIGN_OR_RETURN(const auto memory, shared ? context.Allocate({}, kBytes)
                                                 : cpu->Allocate({}, kBytes));
  auto* const buffer = static_cast<uint32_t*>(memory.get());
  uint32_t* const packed = buffer + 2 * kElements;
  std::iota(buffer, packed, 0);

  const std::vector<Case> cases = AllCases();
  std::vector<Timings> timings(cases.size());
  for (size_t round = 0; round <= rounds; ++round) {
    for (size_t i = 0; i < cases.size(); ++i) {
      const Case& each = cases[i];
      const Stopwatch stopwatch;
      if (each.packs_by_hand) {
        each.source.ForEach([&](int64_t index, int64_t place) {
          packed[index] = buffer[place];
        });
      }
      TPL_RETURN_IF_ERROR(pipe.Send(
          {.tensors = {each.packs_by_hand ? each.target.In(packed)
                                          : each.source.In(buffer)}}));
      TPL_RETURN_IF_ERROR(pipe.Receive().status());
      if (round > 0) timings[i].Add(stopwatch.Elapsed());
    }
  }
  const tpl::PipeInfo info = pipe.Describe();
  absl::PrintF("over %s, by %s\n", info.transport,
               absl::StrJoin(ChannelsUsed(info.sent), ", "));
  return timings;
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  programs::PipeFlags flags;
  size_t rounds = 15;
  bool shared = false;
  programs::CommandLine command_line("strides", programs::kIntroduction);
  flags.AddPathFlags(command_line);
  command_line.AddValue("--repeats N", "How many rounds. Default: 15.", rounds,
                        programs::ParseCount);
  command_line.AddSwitch("--shared", "Send from Context::Allocate().", shared);
  return command_line.Run(argc, argv, [&](const programs::Operands& operands) {
    TPL_RETURN_IF_ERROR(programs::ExpectOperands(operands, {}));
    TPL_ASSIGN_OR_RETURN(auto peer,
                         programs::PeerProcess::Start(std::bind_front(
                             &programs::ReceiveRounds, flags, rounds)));
    auto timings = programs::SendRounds(peer.url(), flags, rounds, shared);
    TPL_RETURN_IF_ERROR(peer.Join(timings.status()));
    return programs::Report(programs::AllCases(), *timings);
  });
}
