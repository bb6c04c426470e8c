#include "channels/cpu/cma/cma_channel.h"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <set>
#include <string>
#include <utility>

#include "channels/common/chunks.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"
#include "tensorpipe_like/wire.h"

namespace tensorpipe_like::channels {
namespace {

// The ring's two overlapped copies end sooner than one copy by the kernel, but
// keep a core busy at each end. From here on, freeing the sender's is worth
// more.
constexpr size_t kMinBytes = size_t{256} << 20;

constexpr size_t kPullBytes = size_t{1} << 20;

// From the sender: kProbe with an address and the bytes there, and kOffer with
// a transfer and its segments' addresses. From the receiver: a transfer and, if
// its pull failed, why.
enum CmaNote : uint64_t { kProbe, kOffer };

uint64_t AddressOf(const char* data) {
  return reinterpret_cast<uintptr_t>(data);
}

std::vector<iovec> ToIovecs(Segments segments) {
  std::vector<iovec> vectors;
  vectors.reserve(segments.size());
  for (const Segment& each : segments)
    vectors.push_back({each.data, each.size});
  return vectors;
}

// Fills `local` from the peer's `remote`, which has pieces of the same sizes.
absl::Status Pull(pid_t peer, Segments local, Segments remote) {
  const ssize_t count =
      process_vm_readv(peer, ToIovecs(local).data(), local.size(),
                       ToIovecs(remote).data(), remote.size(), 0);
  if (count == static_cast<ssize_t>(TotalSize(local))) return absl::OkStatus();
  // So small a read stops short only at memory that is not there.
  const int error = count < 0 ? errno : EFAULT;
  return ErrnoError(error, error == EPERM
                               ? "no ptrace rights over the sender (see Yama's "
                                 "ptrace_scope, seccomp, and user namespaces)"
                               : "process_vm_readv");
}

class CmaSender final : public Lane {
 public:
  CmaSender(LaneHost& host, std::string token)
      : host_(host), token_(std::move(token)) {
    host_.SendNote(WireWriter()
                       .Number(kProbe)
                       .Number(AddressOf(token_.data()))
                       .Bytes(token_)
                       .view());
  }

  void Start(const Transfer& transfer) override {
    offered_.insert(transfer.id);
    WireWriter note;
    note.Number(kOffer).Number(transfer.id);
    for (const Segment& each : transfer.segments)
      note.Number(AddressOf(each.data));
    host_.SendNote(note.view());
  }

  // The receiver may go on reading, but the message will never be committed.
  void Cancel(uint64_t id) override {
    offered_.erase(id);
    host_.Finish(id);
  }

  absl::Status OnNote(std::string_view note) override {
    WireReader in(note);
    const uint64_t id = in.Number();
    const std::string_view failure = in.Bytes();
    if (!in.ok()) return MalformedNote();
    // Only this end knows whether a failed pull was of memory that it gave
    // back.
    if (!offered_.contains(id)) return absl::OkStatus();
    if (!failure.empty()) return absl::UnavailableError(Printable(failure));
    offered_.erase(id);
    host_.Finish(id);
    return absl::OkStatus();
  }

 private:
  LaneHost& host_;
  const std::string token_;
  std::set<uint64_t> offered_;
};

class CmaReceiver final : public Lane {
 public:
  CmaReceiver(LaneHost& host, pid_t peer) : host_(host), peer_(peer) {}

  void Start(const Transfer& transfer) override {
    jobs_.emplace(transfer.id, Job{transfer.segments, Chunker(transfer)});
  }

  void Cancel(uint64_t id) override {
    jobs_.erase(id);
    host_.Finish(id);
  }

  absl::Status OnNote(std::string_view note) override {
    WireReader in(note);
    return in.NumberUpTo(kOffer) == kOffer ? OnOffer(in) : OnProbe(in);
  }

  void Work() override {
    const auto next = std::find_if(
        jobs_.begin(), jobs_.end(),
        [](const auto& job) { return !job.second.remote_cursor.done(); });
    if (next == jobs_.end()) return;
    host_.RequestWork();
    auto& [id, job] = *next;
    const std::vector<Segment> local = job.local.Next(kPullBytes, IOV_MAX);
    std::vector<Segment> remote;
    job.remote_cursor.Take(TotalSize(local), [&remote](Segment piece, size_t) {
      remote.push_back(piece);
    });
    const absl::Status status = Pull(peer_, local, remote);
    if (status.ok() && job.local.left() > 0) return;

    host_.SendNote(WireWriter().Number(id).Bytes(MessageOf(status)).view());
    job.remote_cursor = {};
    if (status.ok()) Cancel(id);
  }

 private:
  struct Job {
    Segments segments;
    Chunker local;
    std::vector<Segment> remote = {};  // Addresses in the peer.
    SegmentCursor remote_cursor = {};
  };

  absl::Status OnProbe(WireReader& in) {
    char* const address = reinterpret_cast<char*>(in.Number());
    const std::string_view expected = in.Bytes();
    if (!in.ok() || expected.empty() || std::exchange(probed_, true))
      return MalformedNote();
    std::string found(expected.size(), '\0');
    TPL_RETURN_IF_ERROR(
        Pull(peer_, {{found.data(), found.size()}}, {{address, found.size()}}));
    if (found != expected) {
      return absl::UnavailableError("the peer's pid names another process");
    }
    host_.Ready("");
    return absl::OkStatus();
  }

  absl::Status OnOffer(WireReader& in) {
    const auto found = jobs_.find(in.Number());
    if (found == jobs_.end()) return absl::OkStatus();
    Job& job = found->second;
    if (!job.remote.empty()) return MalformedNote();
    for (const Segment& segment : job.segments) {
      job.remote.push_back(
          {reinterpret_cast<char*>(in.Number()), segment.size});
    }
    if (!in.ok()) return MalformedNote();
    job.remote_cursor = SegmentCursor(job.remote);
    host_.RequestWork();
    return absl::OkStatus();
  }

  LaneHost& host_;
  const pid_t peer_;
  bool probed_ = false;
  Jobs<Job> jobs_;
};

absl::Status CheckPeer(const ConnectionTraits& connection) {
  if (connection.peer_pid.has_value()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      connection.passes_fds
          ? "the sender is outside the receiver's PID namespace"
          : "it needs the shm transport");
}

class CmaChannel final : public Channel {
 public:
  absl::Status Check() override {
    char from = 0;
    char to = 0;
    return Pull(getpid(), {{&to, 1}}, {{&from, 1}});
  }

  ChannelTraits traits() const override {
    return {.min_bytes = kMinBytes, .confidential = true};
  }

  absl::StatusOr<std::unique_ptr<Lane>> OpenReceiver(
      const LaneRequest& request) override {
    TPL_RETURN_IF_ERROR(CheckPeer(request.connection));
    return std::make_unique<CmaReceiver>(request.host,
                                         *request.connection.peer_pid);
  }

  absl::StatusOr<std::unique_ptr<Lane>> OpenSender(
      const LaneRequest& request) override {
    // Addresses are for a process on this host only.
    if (!request.connection.passes_fds)
      TPL_RETURN_IF_ERROR(CheckPeer(request.connection));
    TPL_ASSIGN_OR_RETURN(std::string token, RandomToken());
    return std::make_unique<CmaSender>(request.host, std::move(token));
  }
};

}  // namespace

std::shared_ptr<Channel> NewCmaChannel() {
  return std::make_shared<CmaChannel>();
}

}  // namespace tensorpipe_like::channels
