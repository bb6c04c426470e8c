// Compares an encrypted pipe's bulk rate with that of OpenSSL by itself.
#include <array>
#include <functional>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/common/median.h"
#include "benchmarks/encryption/bare_stream.h"
#include "examples/common/command_line.h"
#include "examples/common/timings.h"
#include "examples/common/units.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {
namespace {

namespace tpl = tensorpipe_like;

constexpr char kIntroduction[] = R"(Usage: encryption [FLAGS]

Streams buffers one way between two processes over loopback TCP, in turns
through an encrypted pipe and through a bare OpenSSL stream with the same
cipher. It prints the median rates, and fails if the pipe's is under 70%.
)";

constexpr std::array<size_t, 3> kSizes = {size_t{1} << 20, size_t{16} << 20,
                                          size_t{256} << 20};
constexpr double kMark = 0.7;

// A buffer's first byte says whether it is the last. The rest is a pattern.
enum Lead : char { kMore, kLast };

using Buffer = std::vector<char>;
using Move = std::function<absl::Status(char* data, size_t size)>;

// One end of either kind of stream.
struct End {
  Move write;
  Move read;
};

Buffer Patterned(size_t size) {
  Buffer buffer(size);
  for (size_t i = 0; i < size; ++i) buffer[i] = static_cast<char>(i % 251);
  return buffer;
}

End EndOf(BareStream opened) {
  const auto stream = std::make_shared<BareStream>(std::move(opened));
  return {std::bind_front(&BareStream::Write, stream),
          std::bind_front(&BareStream::Read, stream)};
}

// With `announce` it listens, and otherwise connects to `url`.
absl::StatusOr<End> OpenPipe(const Announce& announce, const std::string& url) {
  struct Held {
    tpl::Context context;
    tpl::Pipe pipe;
  };
  const auto held = std::make_shared<Held>();
  TPL_ASSIGN_OR_RETURN(const auto secret, tpl::Credentials::FromSecret(
                                              "nothing secret passes here"));
  TPL_ASSIGN_OR_RETURN(held->context,
                       tpl::Context::Create({.credentials = secret}));
  if (announce) {
    TPL_ASSIGN_OR_RETURN(
        const tpl::Listener listener,
        held->context.Listen(kLoopbackUrl, {.paths = {{"tcp"}}}));
    announce(listener.url());
    TPL_ASSIGN_OR_RETURN(held->pipe, listener.Accept());
  } else {
    TPL_ASSIGN_OR_RETURN(held->pipe, held->context.Connect(url));
  }
  if (held->pipe.Describe().cipher != "TLS_AES_128_GCM_SHA256") {
    return absl::InternalError(
        "the pipe does not use the bare stream's cipher");
  }
  return End{[held](char* data, size_t size) {
               return held->pipe.Send(
                   {.tensors = {{.view = tpl::TensorView::Bytes(data, size)}}});
             },
             [held](char* data, size_t size) {
               return held->pipe
                   .ReceiveInto({{.view = tpl::TensorView::Bytes(data, size)}})
                   .status();
             }};
}

absl::StatusOr<End> OpenBare(const Announce& announce,
                             const std::string& port) {
  TPL_ASSIGN_OR_RETURN(BareStream stream, announce
                                              ? BareStream::Accept(announce)
                                              : BareStream::Connect(port));
  return EndOf(std::move(stream));
}

using Open = decltype(&OpenBare);

// It answers the first buffer, which warms up, and the last.
absl::Status Drain(Open open, size_t size, const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(const End end, open(announce, ""));
  Buffer buffer(size);
  for (int answers = 0; answers < 2;) {
    TPL_RETURN_IF_ERROR(end.read(buffer.data(), size));
    if (buffer[0] == kMore) continue;
    TPL_RETURN_IF_ERROR(end.write(buffer.data(), 1));
    ++answers;
  }
  buffer[0] = kMore;
  return buffer == Patterned(size) ? absl::OkStatus()
                                   : absl::DataLossError("the bytes differ");
}

// In bytes a second.
absl::StatusOr<double> Pour(const End& end, size_t size,
                            absl::Duration duration) {
  Buffer buffer = Patterned(size);
  const auto write_last = [&] {
    buffer[0] = kLast;
    TPL_RETURN_IF_ERROR(end.write(buffer.data(), size));
    return end.read(buffer.data(), 1);
  };
  TPL_RETURN_IF_ERROR(write_last());
  buffer[0] = kMore;
  const Stopwatch stopwatch;
  size_t buffers = 1;
  for (; stopwatch.Elapsed() < duration; ++buffers) {
    TPL_RETURN_IF_ERROR(end.write(buffer.data(), size));
  }
  TPL_RETURN_IF_ERROR(write_last());
  return static_cast<double>(buffers * size) /
         absl::ToDoubleSeconds(stopwatch.Elapsed());
}

absl::StatusOr<double> MeasureRate(Open open, size_t size,
                                   absl::Duration duration) {
  TPL_ASSIGN_OR_RETURN(PeerProcess peer,
                       PeerProcess::Start(std::bind_front(&Drain, open, size)));
  absl::StatusOr<double> rate;
  {
    TPL_ASSIGN_OR_RETURN(const End end, open({}, peer.url()));
    rate = Pour(end, size, duration);
  }
  TPL_RETURN_IF_ERROR(peer.Join(rate.status()));
  return rate;
}

absl::Status Compare(absl::Duration duration, size_t repeats) {
  absl::PrintF("%-10s %12s %12s %8s\n", "buffer", "pipe GB/s", "bare GB/s",
               "share");
  absl::Status verdict;
  for (const size_t size : kSizes) {
    std::vector<double> piped(repeats);
    std::vector<double> bare(repeats);
    for (size_t i = 0; i < repeats; ++i) {
      TPL_ASSIGN_OR_RETURN(piped[i], MeasureRate(&OpenPipe, size, duration));
      TPL_ASSIGN_OR_RETURN(bare[i], MeasureRate(&OpenBare, size, duration));
    }
    const double share = MedianOf(piped) / MedianOf(bare);
    absl::PrintF("%-10s %12.2f %12.2f %7.0f%%\n", FormatSize(size),
                 MedianOf(piped) / 1e9, MedianOf(bare) / 1e9, 100 * share);
    if (share < kMark) verdict = absl::AbortedError("the mark is missed");
  }
  return verdict;
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  absl::Duration duration = absl::Seconds(1);
  size_t repeats = 5;
  programs::CommandLine command_line("encryption", programs::kIntroduction);
  command_line.AddValue("--duration SECONDS", "Of each turn. Default: 1.",
                        duration, programs::ParseSeconds);
  command_line.AddValue("--repeats N",
                        "Turns for each size and kind. Default: 5.", repeats,
                        programs::ParseCount);
  return command_line.Run(argc, argv, [&](const programs::Operands& operands) {
    TPL_RETURN_IF_ERROR(programs::ExpectOperands(operands, {}));
    return programs::Compare(duration, repeats);
  });
}
