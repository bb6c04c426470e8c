#include "tensorpipe_like/publish/one_run.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::publish {

namespace {

using absl::Nanoseconds;

constexpr char kAdvice[] =
    " (if they belong together, give all publishers the same run=)";

// Each publisher must certainly have begun before any took its snapshot.
std::optional<Objection> FindLateBeginner(
    absl::Span<const Contribution> parts) {
  // Slow ranks of one run are of one cohort, and have published the same
  // numbers. Otherwise a process that merely ran may have been a spare.
  const bool have_one_history =
      std::ranges::all_of(parts, [&](const Contribution& part) {
        return part.lineage->cohort == parts[0].lineage->cohort &&
               part.version->history == parts[0].version->history;
      });
  const auto begun = [have_one_history](const Contribution& part) {
    return Nanoseconds(have_one_history ? part.lineage->begun
                                        : part.version->first_taken);
  };
  absl::Duration all_begun = -absl::InfiniteDuration();
  for (const Contribution& part : parts)
    all_begun = std::max(all_begun, begun(part) + part.offset.most);
  const Contribution* beginner = nullptr;
  const Contribution* taker = nullptr;
  bool is_certain = false;
  for (const Contribution& one : parts) {
    const absl::Duration taken = Nanoseconds(one.version->taken);
    if (taken + one.offset.least >= all_begun) continue;
    for (const Contribution& other : parts) {
      if (is_certain) break;
      const absl::Duration gap = begun(other) - taken;
      absl::Duration least = gap, most = gap;
      if (other.lineage->clock != one.lineage->clock) {
        least += other.offset.least - one.offset.most;
        most += other.offset.most - one.offset.least;
      }
      if (most <= absl::ZeroDuration()) continue;
      beginner = &other;
      taker = &one;
      is_certain = least > absl::ZeroDuration();
    }
  }
  if (beginner == nullptr) return std::nullopt;
  const char* const remark =
      have_one_history
          ? "as after a restart"
          : "counting from its first one since they have published different "
            "numbers or were not started together";
  return Objection{absl::StrCat("publisher ", Quote(beginner->url),
                                is_certain ? " began" : " may have begun",
                                " after publisher ", Quote(taker->url),
                                " took its snapshot, ", remark, kAdvice),
                   is_certain};
}

}  // namespace

ClockOffset ClockOffset::Of(uint64_t asked, uint64_t theirs, uint64_t heard) {
  return {Nanoseconds(asked) - Nanoseconds(theirs),
          Nanoseconds(heard) - Nanoseconds(theirs)};
}

std::optional<Objection> FindObjection(absl::Span<const Contribution> parts) {
  if (parts.size() == 1) return std::nullopt;
  for (const Contribution& part : parts) {
    if (part.version->is_chosen != 0) continue;
    return Objection{absl::StrCat(
        "publisher ", Quote(part.url),
        " gave it a default number (publish a later version on all)")};
  }
  const Contribution* named = nullptr;
  bool are_all_named = true;
  for (const Contribution& part : parts) {
    const std::string& run = part.lineage->run;
    if (run.empty()) {
      are_all_named = false;
    } else if (named == nullptr) {
      named = &part;
    } else if (run != named->lineage->run) {
      return Objection{absl::StrCat("publisher ", Quote(named->url),
                                    " is of run ", Quote(named->lineage->run),
                                    ", and publisher ", Quote(part.url),
                                    " of run ", Quote(run), kAdvice)};
    }
  }
  for (const Contribution& part : parts) {
    if (part.version->pass == parts[0].version->pass) continue;
    return Objection{absl::StrCat(
        "publishers ", Quote(parts[0].url), " and ", Quote(part.url),
        " have not gone back to that number equally often (move on to a "
        "number above all earlier ones)")};
  }
  if (are_all_named) return std::nullopt;
  return FindLateBeginner(parts);
}

}  // namespace tensorpipe_like::publish
