// A real writer and reader on one ring, while the script scribbles on it.
#include <sys/mman.h>

#include <cstring>
#include <memory>
#include <optional>
#include <random>

#include "tests/fuzz/target.h"
#include "transports/shm/ring.h"

namespace tensorpipe_like::fuzz {
namespace {

using shm::Ring;

enum class RingStep {
  kWrite,
  kRead,
  kPeek,
  kFillCells,
  kTrim,
  kSetCellsRead,
  kSetSequence,
  kSetSize,
  kSetByte,
  kCount
};

constexpr size_t kLargestSegment = Ring::kBulkBytes / 2;
constexpr size_t kStreamBytes = 3 * Ring::kBulkBytes;

// No size or offset of 32 bits leads from the ring to other memory.
Ring& GuardedRing() {
  static Ring* const ring = [] {
    constexpr size_t kGuard = size_t{8} << 30;
    void* area = mmap(nullptr, 2 * kGuard + sizeof(Ring), PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    FUZZ_CHECK(area != MAP_FAILED);
    void* memory = mmap(static_cast<char*>(area) + kGuard, sizeof(Ring),
                        PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    FUZZ_CHECK(memory != MAP_FAILED);
    return static_cast<Ring*>(memory);
  }();
  return *ring;
}

// The bytes that the writer writes, from `offset` on.
const char* StreamAt(size_t offset) {
  static const std::vector<uint64_t> stream = [] {
    std::vector<uint64_t> words((kStreamBytes + 3 * kLargestSegment) / 8);
    std::generate(words.begin(), words.end(), std::mt19937_64());
    return words;
  }();
  return reinterpret_cast<const char*>(stream.data()) + offset;
}

// One to three allocations, so that the sanitizer guards each segment.
struct Buffers {
  explicit Buffers(Script& script) {
    for (size_t count = 1 + script.Below(3); count > 0; --count) {
      const size_t size = 1 + script.Below(kLargestSegment);
      owners.push_back(std::make_unique_for_overwrite<char[]>(size));
      segments.push_back({owners.back().get(), size});
    }
  }

  std::vector<std::unique_ptr<char[]>> owners;
  std::vector<Segment> segments;
};

class RingTrial {
 public:
  RingTrial() {
    std::memset(static_cast<void*>(&ring_), 0, offsetof(Ring, padding));
  }

  bool spent() const { return std::max(offered_, read_) >= kStreamBytes; }

  void Step(Script& script) {
    const auto step = script.Choice<RingStep>();
    honest_ &= step < RingStep::kSetCellsRead;
    switch (step) {
      case RingStep::kWrite:
        return Write(Buffers(script).segments);
      case RingStep::kRead:
        return Read(Buffers(script).segments);
      case RingStep::kPeek:
        return Peek(script.Number());
      case RingStep::kFillCells:
        for (size_t count = script.Below(Ring::kCells); count > 0; --count) {
          char byte = 0;
          Write({{&byte, 1}});
        }
        offered_ += kStreamBytes / 8;
        return;
      case RingStep::kTrim:
        return writer_.Trim();
      case RingStep::kSetCellsRead:
        return ring_.cells_read.store(script.Number());
      case RingStep::kSetSequence:
        return PickCell(script).sequence.store(script.Number());
      case RingStep::kSetSize:
        return PickCell(script).size.store(script.Number());
      default:
        char* const byte =
            reinterpret_cast<char*>(&ring_) + script.Below(sizeof ring_);
        *byte = static_cast<char>(script.Number());
    }
  }

 private:
  Ring::Cell& PickCell(Script& script) {
    return ring_.cells[script.Below(Ring::kCells)];
  }

  void Write(Segments from) {
    const size_t total =
        SegmentCursor(from).Take(SIZE_MAX, [this](Segment piece, size_t at) {
          std::memcpy(piece.data, StreamAt(written_ + at), piece.size);
        });
    const bool would_sleep = writer_.PrepareToWait();
    const size_t count = writer_.Write(from);
    FUZZ_CHECK(count <= total);
    FUZZ_CHECK(count > 0 || would_sleep);  // Or the loop would spin.
    FUZZ_CHECK(!honest_ || count > 0 || read_ < written_);
    writer_.TakeWaitingReader();
    written_ += count;
    offered_ += total;
  }

  void Read(Segments into) {
    const bool would_sleep = reader_.PrepareToWait();
    const std::optional<size_t> count = reader_.Read(into);
    FUZZ_CHECK(would_sleep == (count == 0));
    FUZZ_CHECK(count.value_or(0) <= TotalSize(into));
    reader_.TakeWaitingWriter();
    if (honest_) {
      FUZZ_CHECK(count == std::min(TotalSize(into), written_ - read_));
      SegmentCursor(into).Take(*count, [this](Segment piece, size_t at) {
        FUZZ_CHECK(std::memcmp(piece.data, StreamAt(read_ + at), piece.size) ==
                   0);
      });
    }
    read_ += count.value_or(0);
  }

  void Peek(size_t most_skipped) {
    const std::optional<Segment> shown = reader_.Peek();
    FUZZ_CHECK(!honest_ || (shown && (shown->size > 0) == (read_ < written_)));
    if (!shown.has_value() || shown->size == 0) return;
    const bool is_right =
        std::memcmp(shown->data, StreamAt(read_), shown->size) == 0;
    FUZZ_CHECK(is_right || !honest_);
    const size_t skipped = std::min(shown->size, most_skipped);
    reader_.Skip(skipped);
    read_ += skipped;
  }

  Ring& ring_ = GuardedRing();
  shm::RingWriter writer_{ring_};
  shm::RingReader reader_{ring_};
  bool honest_ = true;  // Nothing has been scribbled.
  size_t offered_ = 0;
  size_t written_ = 0;
  size_t read_ = 0;
};

}  // namespace

void Run(Script script) {
  RingTrial trial;
  while (!script.done() && !trial.spent()) trial.Step(script);
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const size_t size : {5, 119, 120, 5000, 20'000, 400'000}) {
    WireWriter laps;
    for (int i = 0; i < 3; ++i) {
      laps.Number(RingStep::kWrite, 1, 11, size);
      laps.Number(RingStep::kPeek, 3, RingStep::kRead, 1, size, 11);
    }
    laps.Number(RingStep::kTrim, RingStep::kFillCells, 255);
    seeds.emplace_back(laps.view());
    laps.Number(RingStep::kSetSize, 6, size, RingStep::kSetSequence, 6, 7);
    laps.Number(RingStep::kSetCellsRead, 9, RingStep::kSetByte, 128, 1);
    laps.Number(RingStep::kRead, 0, size, RingStep::kWrite, 0, size);
    seeds.emplace_back(laps.view());
  }
  return seeds;
}

}  // namespace tensorpipe_like::fuzz
