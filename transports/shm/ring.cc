#include "transports/shm/ring.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "transports/shm/ring_copy.h"

namespace tensorpipe_like::shm {
namespace {

constexpr size_t kInlineBytes = sizeof(Ring::Cell::bytes);

// A write is cut into cells so that the reader can copy one while the writer
// copies the next. Small cells start that sooner, and large ones cost less.
constexpr size_t kSmallestCut = size_t{8} << 10;
constexpr size_t kLargestCut = size_t{32} << 10;

// A smaller write gains more from a shared cache than it can lose without one.
constexpr size_t kLargeWriteBytes = size_t{16} << 10;

// Short enough that little is lost before slow stores are noticed.
constexpr size_t kTimedBytes = size_t{64} << 10;

constexpr size_t kPrefetchedBytes = 1024;

// So many segments in one read are taken for the rows of a large tensor.
constexpr size_t kManyRows = 128;

// What a cell takes of the bulk area. The unit is larger than an inline cell,
// so the rest of the area is never too small to be used.
constexpr uint32_t BulkSpace(size_t size) { return (size + 127) / 128 * 128; }

// One side sets its flag and then looks for news; the other makes news and then
// looks at the flag. With a full barrier in each, one of them sees the other.
void FullBarrier() {
#if defined(__SANITIZE_THREAD__)
  // ThreadSanitizer refuses fences. On x86-64 this is one.
  std::atomic<int>().fetch_add(0);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

void RaiseFlag(std::atomic<uint32_t>& flag) {
  flag.store(1, std::memory_order_relaxed);
  FullBarrier();
}

bool TakeFlag(std::atomic<uint32_t>& flag) {
  FullBarrier();
  return flag.load(std::memory_order_relaxed) != 0 && flag.exchange(0) != 0;
}

}  // namespace

size_t RingWriter::Write(Segments from) {
  const size_t total = TotalSize(from);
  SegmentCursor source(from);
  if (total < kLargeWriteBytes) {
    return WriteCells(source, total, kSmallestCut, /*streamed=*/false);
  }
  size_t written = 0;
  // A header gets a cell of its own, so that the data behind it stays aligned.
  if (from[0].size <= kInlineBytes) {
    written =
        WriteCells(source, from[0].size, kSmallestCut, /*streamed=*/false);
  }
  const size_t cut = std::clamp(total / 8, kSmallestCut, kLargestCut);
  for (auto start = std::chrono::steady_clock::now(); written < total;) {
    const size_t wanted = std::min(total - written, kTimedBytes);
    const size_t size = WriteCells(source, wanted, cut, stores_.streams());
    written += size;
    if (size >= kSmallestCut) {
      const auto end = std::chrono::steady_clock::now();
      stores_.Record(size, end - std::exchange(start, end));
    }
    if (size < wanted) break;
  }
  return written;
}

size_t RingWriter::WriteCells(SegmentCursor& source, size_t total, size_t cut,
                              bool streamed) {
  size_t written = 0;
  while (written < total) {
    const size_t size = Room(std::min(total - written, cut));
    if (size == 0) break;
    const size_t index = cells_written_ % Ring::kCells;
    Ring::Cell& cell = ring_.cells[index];
    char* place = cell.bytes.data();
    if (size > kInlineBytes) {
      place = ring_.bulk.data() + bulk_written_ % Ring::kBulkBytes;
      bulk_written_ += BulkSpace(size);
      bulk_touched_ = true;
    }
    if (streamed) {
      source.Take(size, [&](Segment piece, size_t offset) {
        StreamIntoRing(place + offset, piece.data, piece.size,
                       LaterSegment(source, piece));
      });
      FinishStreaming();
    } else {
      source.Take(size, [&](Segment piece, size_t offset) {
        CopyIntoRing(place + offset, piece.data, piece.size,
                     LaterSegment(source, piece));
      });
    }
    bulk_ends_[index] = bulk_written_;
    cell.size.store(size, std::memory_order_relaxed);
    cell.sequence.store(++cells_written_, std::memory_order_release);
    written += size;
  }
  return written;
}

bool RingWriter::TakeWaitingReader() { return TakeFlag(ring_.reader_waits); }

bool RingWriter::PrepareToWait() {
  RaiseFlag(ring_.writer_waits);
  return Room(kLargestCut) == 0;
}

void RingWriter::Trim() {
  SeeReader();
  if (!bulk_touched_ || bulk_read_ != bulk_written_) return;
  madvise(ring_.bulk.data(), Ring::kBulkBytes, MADV_REMOVE);
  bulk_touched_ = false;
}

size_t RingWriter::Room(size_t wanted) {
  // The reader's counter lies in its cache, so look only when need be.
  if (KnownRoom(wanted) == 0) SeeReader();
  return KnownRoom(wanted);
}

size_t RingWriter::KnownRoom(size_t wanted) const {
  if (cells_written_ - cells_read_ == Ring::kCells) return 0;
  if (wanted <= kInlineBytes) return wanted;
  const size_t to_end = Ring::kBulkBytes - bulk_written_ % Ring::kBulkBytes;
  const size_t size = std::min(wanted, to_end);
  const size_t free = Ring::kBulkBytes - (bulk_written_ - bulk_read_);
  return BulkSpace(size) <= free ? size : 0;
}

void RingWriter::SeeReader() {
  const uint64_t read = ring_.cells_read.load(std::memory_order_acquire);
  if (read <= cells_read_ || read > cells_written_) return;
  cells_read_ = read;
  bulk_read_ = bulk_ends_[(read - 1) % Ring::kCells];
}

std::optional<size_t> RingReader::Read(Segments into) {
  const bool streamed = into.size() >= kManyRows && into[1].size >= 8 * kLine &&
                        into[1].size < kAhead;
  SegmentCursor target(into);
  size_t total = 0;
  while (!target.done()) {
    if (unread_.size == 0) {
      if (!CellIsFilled()) break;
      if (!OpenCell()) return std::nullopt;
    }
    const size_t size =
        target.Take(unread_.size, [&](Segment piece, size_t offset) {
          const char* const from = unread_.data + offset;
          const char* const later = LaterSegment(target, piece);
          streamed ? StreamOutOfRing(piece.data, from, piece.size, later)
                   : CopyOutOfRing(piece.data, from, piece.size, later);
        });
    if (streamed) FinishStreaming();
    Skip(size);
    total += size;
  }
  return total;
}

bool RingReader::TakeWaitingWriter() { return TakeFlag(ring_.writer_waits); }

bool RingReader::PrepareToWait() {
  RaiseFlag(ring_.reader_waits);
  return unread_.size == 0 && !CellIsFilled();
}

bool RingReader::OpenCell() {
  const size_t size = cell().size.load(std::memory_order_relaxed);
  if (size <= kInlineBytes) {
    unread_ = {cell().bytes.data(), size};
    return size > 0;
  }
  const size_t offset = bulk_read_ % Ring::kBulkBytes;
  if (size > Ring::kBulkBytes - offset) return false;
  unread_ = {ring_.bulk.data() + offset, size};
  bulk_read_ += BulkSpace(size);
  // Small frames are parsed in place, and would each wait for their line.
  for (size_t at = 0; at < std::min(size, kPrefetchedBytes); at += kLine) {
    __builtin_prefetch(unread_.data + at);
  }
  return true;
}

}  // namespace tensorpipe_like::shm
