#include "tensorpipe_like/region.h"

#include "tensorpipe_like/layout.h"

namespace tensorpipe_like {

RegionCursor::RegionCursor(Regions regions) : rest_(regions) {
  for (const Region& region : regions) left_ += region.size;
}

Region RegionCursor::Next(size_t max_bytes) {
  Region piece = rest_.front();
  const bool ends = piece.size - passed_ <= max_bytes;
  piece.size = ends ? piece.size - passed_ : max_bytes;
  if (piece.layout == nullptr) {
    piece.data += passed_;
  } else {
    piece.offset += passed_;
  }
  passed_ = ends ? 0 : passed_ + piece.size;
  left_ -= piece.size;
  if (ends) rest_.remove_prefix(1);
  return piece;
}

Region RegionCursor::NextRun(size_t max_bytes) {
  if (!at_strides()) return Next(max_bytes);
  const Region& region = rest_.front();
  const ByteRun run =
      RunCursor(region.layout, region.offset + passed_, region.size - passed_)
          .Next(max_bytes);
  return {Next(run.size).data + run.offset, run.size};
}

std::vector<Copy> RegionCursor::NextBatch(Way way, Segment buffer,
                                          const CopyQueue& queue) {
  std::vector<Copy> copies;
  while (!done() && buffer.size > 0 && copies.size() < queue.MaxCopies()) {
    const Region piece = NextFor(queue, buffer.size);
    const Region packed = {buffer.data, piece.size};
    copies.push_back(way == Way::kPack ? CopyOf(packed, piece)
                                       : CopyOf(piece, packed));
    buffer = {buffer.data + piece.size, buffer.size - piece.size};
  }
  return copies;
}

std::vector<Copy> RegionCursor::NextBatchFrom(RegionCursor& source,
                                              size_t max_bytes,
                                              const CopyQueue& queue) {
  std::vector<Copy> copies;
  while (!done() && !source.done() && max_bytes > 0 &&
         copies.size() < queue.MaxCopies()) {
    const size_t room = RegionCursor(*this).NextFor(queue, max_bytes).size;
    const Region from = source.NextFor(queue, room);
    copies.push_back(CopyOf(NextFor(queue, from.size), from));
    max_bytes -= from.size;
  }
  return copies;
}

Region RegionCursor::NextFor(const CopyQueue& queue, size_t max_bytes) {
  return at_strides() && !queue.CopiesStrided() ? NextRun(max_bytes)
                                                : Next(max_bytes);
}

}  // namespace tensorpipe_like
