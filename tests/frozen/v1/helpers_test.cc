// Written against release 1.0, and never edited.
//
// The helpers for back ends: layouts, cursors, copies, notes and descriptors.
#include <fcntl.h>
#include <sys/eventfd.h>

#include <string>
#include <utility>
#include <vector>

#include "tensorpipe_like/layout.h"
#include "tensorpipe_like/region.h"
#include "tensorpipe_like/segment.h"
#include "tensorpipe_like/strided_copy.h"
#include "tensorpipe_like/unique_fd.h"
#include "tensorpipe_like/wire.h"
#include "tests/frozen/v1/common.h"
#include "tests/frozen/v1/host_device_type.h"

namespace frozen_v1 {
namespace {

// Of "ab..cd..ef", it is the letters.
tpl::Layout PairsLayout() {
  return Must(tpl::Layout::Of({.shape = {3, 2}, .strides = {4, 1}}));
}

TEST(Helpers, Layout) {
  const tpl::Layout layout = PairsLayout();
  EXPECT_EQ(layout.size(), 6U);
  EXPECT_FALSE(layout.contiguous());
  EXPECT_EQ(layout.span_begin(), 0);
  EXPECT_EQ(layout.span_end(), 10);
  EXPECT_EQ(layout.run_bytes(), 2U);
  ASSERT_EQ(layout.axes().size(), 1U);
  EXPECT_TRUE((layout.axes()[0] == tpl::Layout::Axis{.size = 3, .stride = 4}));
  Must(layout.CheckNoOverlap());
  EXPECT_FALSE(Must(tpl::Layout::Of({.shape = {2}, .strides = {0}}))
                   .CheckNoOverlap()
                   .ok());

  tpl::WireWriter writer;
  layout.Encode(writer);
  tpl::WireReader reader(writer.view());
  EXPECT_TRUE(tpl::Layout::Decode(reader) == layout);
  EXPECT_TRUE(tpl::Layout::Decode(reader) == tpl::Layout());
  EXPECT_FALSE(reader.ok());
}

TEST(Helpers, RunCursor) {
  const tpl::Layout layout = PairsLayout();
  tpl::RunCursor runs(&layout, 2, 3);
  EXPECT_EQ(runs.left_in_run(), 2U);
  for (const tpl::ByteRun expected :
       {tpl::ByteRun{.offset = 4, .size = 1}, tpl::ByteRun{5, 1}}) {
    const tpl::ByteRun run = runs.Next(1);
    EXPECT_EQ(run.offset, expected.offset);
    EXPECT_EQ(run.size, expected.size);
  }
  EXPECT_EQ(runs.Next().offset, 8);
  EXPECT_TRUE(runs.done());
}

TEST(Helpers, Copies) {
  const tpl::Layout layout = PairsLayout();
  std::string target = "------";
  const tpl::Copy copy = {.to = target.data(),
                          .from = "ab..cd..ef",
                          .size = 4,
                          .to_layout = nullptr,
                          .from_layout = &layout,
                          .to_offset = 2,
                          .from_offset = 1};
  tpl::CopyOnCpu(copy);
  EXPECT_EQ(target, "--bcde");

  Names pieces;
  for (tpl::PlainCopies plain(copy); !plain.done();) {
    const tpl::Copy piece = plain.Next();
    pieces.emplace_back(piece.from, piece.size);
  }
  EXPECT_EQ(pieces, (Names{"b", "cd", "e"}));
}

TEST(Helpers, RegionCursor) {
  const tpl::Layout layout = PairsLayout();
  std::string spaced = "ab..cd..ef";
  std::string plain = "gh";
  const std::vector<tpl::Region> list = {
      {.data = spaced.data(), .size = 5, .layout = &layout, .offset = 1},
      {.data = plain.data(), .size = 2}};
  const tpl::Regions regions = list;
  EXPECT_TRUE(tpl::RegionCursor().done());
  tpl::RegionCursor cursor(regions);
  EXPECT_EQ(cursor.left(), 7U);
  EXPECT_TRUE(cursor.at_strides());
  EXPECT_EQ(cursor.Next(2).offset, 1U);
  EXPECT_EQ(cursor.Next().size, 3U);
  EXPECT_EQ(cursor.Next().segment().data, plain.data());

  HostQueue queue;
  const auto run = [&queue](const std::vector<tpl::Copy>& copies) {
    const tpl::CopyBatch batch = {.to = {}, .from = {}, .copies = copies};
    Must(Must(queue.Enqueue(batch))->Wait());
    return tpl::BytesCopied(copies);
  };
  using Way = tpl::RegionCursor::Way;
  std::string packed = "-------";
  const tpl::Region whole = {.data = packed.data(), .size = packed.size()};
  EXPECT_EQ(run(tpl::RegionCursor(regions).NextBatch(Way::kPack,
                                                     whole.segment(), queue)),
            7U);
  EXPECT_EQ(packed, "bcdefgh");
  packed[0] = 'B';
  run(tpl::RegionCursor(regions).NextBatch(Way::kUnpack, whole.segment(),
                                           queue));
  EXPECT_EQ(spaced, "aB..cd..ef");
  packed[1] = 'C';
  tpl::RegionCursor source(tpl::Regions(&whole, 1));
  EXPECT_EQ(run(tpl::RegionCursor(regions).NextBatchFrom(source, 2, queue)),
            2U);
  EXPECT_EQ(spaced, "aB..Cd..ef");
}

TEST(Helpers, SegmentCursor) {
  std::string text = "abcdefg";
  const std::vector<tpl::Segment> segments = {{.data = &text[0], .size = 3},
                                              {.data = &text[3], .size = 4}};
  EXPECT_EQ(tpl::TotalSize(segments), 7U);
  EXPECT_TRUE(tpl::SegmentCursor().done());
  tpl::SegmentCursor cursor(segments);
  cursor.Skip(1);
  EXPECT_EQ(*cursor.Next(1).data, 'b');
  std::string taken;
  const auto append = [&taken](tpl::Segment piece, size_t before) {
    EXPECT_EQ(before, taken.size());
    taken.append(piece.data, piece.size);
  };
  EXPECT_EQ(cursor.Take(3, append), 3U);
  EXPECT_EQ(taken, "cde");
  EXPECT_EQ(cursor.rest().size(), 1U);
}

TEST(Helpers, Notes) {
  tpl::WireWriter writer;
  writer.Number(9).Clear().Number(300, 2).Bytes("ab").Rest("end");
  EXPECT_EQ(writer.view(),
            "\xac\x02\x02\x02"
            "abend");
  tpl::WireWriter copy(writer);
  writer = copy.Rest("!");

  tpl::WireReader reader(writer.view());
  EXPECT_EQ(reader.Number(), 300U);
  EXPECT_EQ(reader.NumberUpTo(2), 2U);
  EXPECT_EQ(reader.Bytes(), "ab");
  EXPECT_EQ(reader.remaining(), 4U);
  EXPECT_EQ(reader.Rest(), "end!");
  EXPECT_TRUE(reader.ok());
  reader.Reject();
  EXPECT_FALSE(reader.ok());
}

TEST(Helpers, UniqueFd) {
  tpl::UniqueFd first(eventfd(0, EFD_CLOEXEC));
  const int number = first.get();
  tpl::UniqueFd second(std::move(first));
  EXPECT_TRUE(second.valid());
  EXPECT_EQ(second.get(), number);
  second = tpl::UniqueFd();
  EXPECT_FALSE(second.valid());
  EXPECT_EQ(fcntl(number, F_GETFD), -1);
}

}  // namespace
}  // namespace frozen_v1
