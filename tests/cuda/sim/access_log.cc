#include "tests/cuda/sim/access_log.h"

#include <algorithm>

namespace tensorpipe_like::sim {
namespace {

// A slot's version only grows, going round these states, so a reader that sees
// the same live version twice has read whole fields in between. Slots are taken
// lowest first, so all those after one of version 0 are unused too.
enum State { kFree, kClaimed, kLive, kStateCount };

std::optional<Access> Read(const AccessLog::Slot& slot) {
  const uint64_t version = slot.version;
  if (version % kStateCount != kLive) return std::nullopt;
  const Access access = {slot.stream, slot.epoch, slot.begin, slot.end,
                         slot.writes};
  if (slot.version != version) return std::nullopt;
  return access;
}

bool Covers(const Clock& clock, const Access& access) {
  const auto found = clock.find(access.stream);
  return found != clock.end() && found->second >= access.epoch;
}

}  // namespace

void AccessLog::Add(const Access& access) {
  for (Slot& slot : slots_) {
    if (slot.version == 0) break;
    const std::optional<Access> old = Read(slot);
    if (old && old->stream == access.stream && old->epoch == access.epoch &&
        old->writes == access.writes && old->begin <= access.end &&
        access.begin <= old->end) {
      slot.begin = std::min(old->begin, access.begin);
      slot.end = std::max(old->end, access.end);
      return;
    }
  }
  for (Slot& slot : slots_) {
    uint64_t version = slot.version;
    if (version % kStateCount == kFree &&
        slot.version.compare_exchange_strong(version, version + 1)) {
      slot.stream = access.stream;
      slot.epoch = access.epoch;
      slot.begin = access.begin;
      slot.end = access.end;
      slot.writes = access.writes;
      ++slot.version;
      return;
    }
  }
}

std::optional<Access> AccessLog::FindConflict(const Access& access,
                                              const Clock& before) const {
  for (const Slot& slot : slots_) {
    if (slot.version == 0) break;
    if (slot.stream == access.stream) continue;
    const std::optional<Access> other = Read(slot);
    if (other && (other->writes || access.writes) &&
        other->begin < access.end && access.begin < other->end &&
        !Covers(before, *other)) {
      return other;
    }
  }
  return std::nullopt;
}

void AccessLog::Retire(StreamId stream, uint64_t epoch) {
  for (Slot& slot : slots_) {
    if (slot.version == 0) break;
    const std::optional<Access> access = Read(slot);
    if (access && access->stream == stream && access->epoch <= epoch) {
      ++slot.version;
    }
  }
}

}  // namespace tensorpipe_like::sim
