#include "tensorpipe_like/publish/common_version.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tensorpipe_like/publish/one_run.h"
#include "tensorpipe_like/publish/process_clock.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::publish {

namespace {

constexpr absl::Duration kLongestPause = absl::Milliseconds(200);

struct Heard {
  Listing listing;
  ClockOffset offset;
};

// By publisher. Nothing for one that has yet to answer, or is lost.
using Answers = std::vector<std::optional<Heard>>;

struct Finding {
  std::optional<CommonVersion> common;
  std::string refusal;  // Of the newest version that was passed over.
  bool needs_closer_bounds = false;
};

Finding FindCommon(const std::vector<Link>& publishers, const Answers& answers,
                   const PullOptions& options) {
  Finding finding;
  std::vector<const Heard*> all;
  for (const std::optional<Heard>& heard : answers) {
    if (!heard.has_value()) return finding;
    all.push_back(&*heard);
  }
  std::vector<Contribution> parts;
  const Versions& candidates = all.front()->listing.versions;
  for (size_t i = candidates.size(); i-- > 0;) {
    const uint64_t version = candidates[i].version;
    if (version < options.min_version) break;
    if (version > options.max_version) continue;
    parts.clear();
    for (const Heard* heard : all) {
      const Versions& held = heard->listing.versions;
      const auto found =
          std::ranges::lower_bound(held, version, {}, &Version::version);
      if (found == held.end() || found->version != version) break;
      parts.push_back({publishers[parts.size()].url(), &heard->listing.lineage,
                       &*found, heard->offset});
    }
    if (parts.size() < answers.size()) continue;
    if (const std::optional<Objection> objection = FindObjection(parts)) {
      finding.needs_closer_bounds |= !objection->is_certain;
      if (!finding.refusal.empty()) continue;
      finding.refusal =
          absl::StrCat("all hold version ", version,
                       ", but its shards may not belong together, since ",
                       objection->reason);
      continue;
    }
    finding.common = {version, {}};
    for (const Contribution& part : parts)
      finding.common->snapshots.push_back(part.version->snapshot);
    break;
  }
  return finding;
}

absl::Status DefaultNumberError(uint64_t version) {
  return absl::FailedPreconditionError(absl::StrCat(
      "its version ", version,
      " has a default number, which need not mean the same step at another "
      "publisher (with several, each must pass version= to publish)"));
}

std::string DescribeHeld(const Versions& held) {
  if (held.empty()) return "holds none";
  if (held.size() == 1) return absl::StrCat("holds version ", held[0].version);
  return absl::StrCat("holds versions from ", held.front().version, " to ",
                      held.back().version);
}

// It names the publishers that are furthest behind.
std::string DescribeWait(const std::vector<Link>& publishers,
                         const Answers& answers,
                         const std::vector<absl::Status>& ends,
                         const std::string& refusal,
                         const PullOptions& options) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::pair<std::optional<uint64_t>, std::string>> lines;
  for (size_t i = 0; i < answers.size(); ++i) {
    const std::optional<Heard>& heard = answers[i];
    if (!heard.has_value()) {
      lines.emplace_back(std::nullopt, ends[i].message());
    } else {
      const Versions& held = heard->listing.versions;
      lines.emplace_back(held.empty() ? 0 : held.back().version,
                         absl::StrCat("publisher ", Quote(publishers[i].url()),
                                      " ", DescribeHeld(held)));
    }
  }
  std::ranges::sort(lines);
  lines.resize(std::min(lines.size(), kMostNamed));
  std::string text =
      absl::StrCat("waiting for a version from ", options.min_version, " on");
  if (!options.name.empty())
    absl::StrAppend(&text, " of ", Quote(options.name));
  if (!refusal.empty()) absl::StrAppend(&text, "; ", refusal);
  for (const auto& [newest, line] : lines) absl::StrAppend(&text, "; ", line);
  return text;
}

}  // namespace

absl::StatusOr<CommonVersion> AwaitCommonVersion(const Context& context,
                                                 std::vector<Link>& publishers,
                                                 const PullOptions& options,
                                                 const Wait& wait) {
  std::mutex mutex;
  Answers answers(publishers.size());
  std::vector<absl::Status> ends(publishers.size());
  Finding finding;
  bool has_warned = false;
  const auto has_ended = [&finding] {
    return finding.common.has_value() || finding.needs_closer_bounds;
  };

  const auto warn_once = [&] {
    if (!finding.refusal.empty() && !std::exchange(has_warned, true))
      context.Log(LogLevel::kWarning,
                  "a pull waits: the publishers " + finding.refusal);
  };

  // It ends only with an error, which stops the others.
  const auto watch = [&](size_t i, const Wait& own) -> absl::Status {
    const uint64_t asked = ClockNow();
    TPL_RETURN_IF_ERROR(publishers[i].Tell(WatchRequest{options.name}, own));
    for (std::optional<ClockOffset> offset;;) {
      TPL_ASSIGN_OR_RETURN(const std::string reply, publishers[i].Hear(own));
      TPL_ASSIGN_OR_RETURN(Listing listing, DecodeListing(reply));
      if (!offset) offset = ClockOffset::Of(asked, listing.now, ClockNow());
      const Versions& held = listing.versions;
      // A program that gives no numbers would keep the pull waiting for ever.
      if (publishers.size() > 1 && !held.empty() && held.back().is_chosen == 0)
        return DefaultNumberError(held.back().version);
      if (!held.empty() && held.front().version > options.max_version) {
        return absl::NotFoundError(absl::StrCat("it ", DescribeHeld(held),
                                                ", and none up to ",
                                                options.max_version));
      }
      const std::lock_guard lock(mutex);
      answers[i] = {std::move(listing), *offset};
      if (!has_ended()) finding = FindCommon(publishers, answers, options);
      if (has_ended()) return absl::CancelledError();
      warn_once();
    }
  };
  absl::Status status;
  for (absl::Duration pause = absl::Milliseconds(1);; pause *= 2) {
    status =
        InParallel(publishers.size(), wait, [&](size_t i, const Wait& own) {
          return ends[i] = publishers[i].Persist(own, [&] {
            absl::Status ended = watch(i, own);
            const std::lock_guard lock(mutex);
            if (!own.is_over() && !has_ended()) answers[i].reset();
            return ended;
          });
        });
    if (finding.common.has_value()) return *std::move(finding.common);
    if (!std::exchange(finding.needs_closer_bounds, false)) break;
    if (pause >= kLongestPause) warn_once();  // The doubt is likely to stay.
    status = wait.Pause(std::min(pause, kLongestPause));
    if (!status.ok()) break;
    std::ranges::fill(answers, std::nullopt);
  }
  if (!absl::IsDeadlineExceeded(status)) return status;
  return absl::DeadlineExceededError(
      DescribeWait(publishers, answers, ends, finding.refusal, options));
}

}  // namespace tensorpipe_like::publish
