#include "tensorpipe_like/publish/one_run.h"

#include <set>

#include "gtest/gtest.h"
#include "tensorpipe_like/publish/history.h"

namespace tensorpipe_like::test {
namespace {

// Its times are true ones. Its clock is `ahead`, and the subscriber's request
// and the reply each took `delay`.
struct Rank {
  uint64_t begun;
  uint64_t taken;
  std::string run = {};
  uint64_t ahead = 0;
  uint64_t delay = 1;
  uint64_t first_taken = 0;  // If not zero, it has a history of its own.
  std::string cohort = {};
};

std::string Judge(const std::array<Rank, 2>& ranks) {
  constexpr uint64_t kNow = 1000;
  std::array<publish::Lineage, 2> lineages;
  std::array<publish::Version, 2> versions;
  std::vector<publish::Contribution> parts;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const auto& [begun, taken, run, ahead, delay, first_taken, cohort] =
        ranks[i];
    lineages[i] = {run, std::to_string(ahead), begun + ahead, cohort};
    versions[i].taken = taken + ahead;
    versions[i].first_taken = (first_taken == 0 ? taken : first_taken) + ahead;
    versions[i].history = first_taken;
    versions[i].is_chosen = 1;
    parts.push_back(
        {"url", &lineages[i], &versions[i],
         publish::ClockOffset::Of(kNow - delay, kNow + ahead, kNow + delay)});
  }
  const auto objection = publish::FindObjection(parts);
  if (!objection.has_value()) return "joined";
  return objection->is_certain ? "refused" : "in doubt";
}

TEST(OneRun, NeedsNoClocksThatAgree) {
  for (const uint64_t ahead : {uint64_t{0}, uint64_t{500}, uint64_t{1} << 63}) {
    const Rank first = {100, 200, "", 500};
    EXPECT_EQ(Judge({first, {190, 300, "", ahead}}), "joined");
    EXPECT_EQ(Judge({first, {210, 300, "", ahead}}), "refused");
    EXPECT_EQ(Judge({first, {10, 90, "", ahead}}), "refused");
  }
}

TEST(OneRun, DoubtsWhatASlowReplyLeavesOpenUnlessTheClockIsTheSame) {
  const Rank first = {100, 200};
  EXPECT_EQ(Judge({first, {190, 300, "", 7, 50}}), "in doubt");
  EXPECT_EQ(Judge({first, {210, 300, "", 7, 50}}), "in doubt");
  EXPECT_EQ(Judge({first, {199, 300, "", 0, 50}}), "joined");
  EXPECT_EQ(Judge({first, {201, 300, "", 0, 50}}), "refused");
}

TEST(OneRun, GoesByTheFirstSnapshotsIfTheHistoriesDiffer) {
  const Rank first = {100, 200, "", 0, 1, 150};
  EXPECT_EQ(Judge({first, {100, 300, "", 7, 1, 190}}), "joined");
  EXPECT_EQ(Judge({first, {100, 300, "", 7, 1, 210}}), "refused");
  EXPECT_EQ(Judge({first, {100, 300, "", 7, 1, 300}}), "refused");
}

TEST(OneRun, TellsASpareWithTheSameNumbersByItsCohort) {
  const Rank first = {.begun = 100, .taken = 200, .cohort = "a"};
  EXPECT_EQ(Judge({first, {.begun = 100, .taken = 300, .cohort = "a"}}),
            "joined");
  EXPECT_EQ(Judge({first, {.begun = 100, .taken = 300, .cohort = "b"}}),
            "refused");
  EXPECT_EQ(Judge({first, {.begun = 100, .taken = 300}}), "refused");
}

TEST(History, DiffersForEverySequenceAndEveryUseOfANumber) {
  std::set<uint64_t> digests;
  for (uint64_t digits = 0; digits < 1 << 12; ++digits) {
    publish::History history;
    std::set<std::pair<uint64_t, uint64_t>> uses;
    for (int shift = 0; shift < 12; shift += 2) {
      const publish::Version added = history.Add(digits >> shift & 3, "", 0);
      digests.insert(added.history);
      ASSERT_TRUE(uses.emplace(added.version, added.pass).second) << digits;
    }
  }
  EXPECT_EQ(digests.size(), 4 + 16 + 64 + 256 + 1024 + 4096);
}

TEST(OneRun, GoesByTheNamesOnlyIfAllHaveOne) {
  const Rank first = {100, 200, "a"};
  EXPECT_EQ(Judge({first, {210, 300, "a"}}), "joined");
  EXPECT_EQ(Judge({first, {100, 200, "b"}}), "refused");
  EXPECT_EQ(Judge({first, {100, 200}}), "joined");
  EXPECT_EQ(Judge({first, {210, 300}}), "refused");
}

}  // namespace
}  // namespace tensorpipe_like::test
