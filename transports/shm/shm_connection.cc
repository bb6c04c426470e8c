#include "transports/shm/shm_connection.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/cause.h"
#include "tensorpipe_like/status_macros.h"
#include "transports/shm/peer_socket.h"
#include "transports/shm/shared_rings.h"

namespace tensorpipe_like::shm {
namespace {

constexpr uint64_t kRingTicket = 0;

class ShmConnection final : public Connection {
 public:
  ShmConnection(UniqueFd socket, Side side)
      : socket_(std::move(socket)), side_(side) {}

  absl::Status Start(EventLoop& loop) {
    TPL_ASSIGN_OR_RETURN(const pid_t pid, socket_.IdentifyPeer());
    traits_ = {.peer_address = "a process in another PID namespace",
               .passes_fds = true,
               .costly_calls = false};
    if (pid > 0) {
      traits_.peer_address = absl::StrCat("pid ", pid);
      traits_.peer_pid = pid;
    }
    if (side_ == Side::kConnector) {
      TPL_ASSIGN_OR_RETURN(const UniqueFd file, CreateRingFile());
      TPL_RETURN_IF_ERROR(Map(file));
      TPL_RETURN_IF_ERROR(socket_.SendFd(file.get()).status());
    }
    TPL_ASSIGN_OR_RETURN(socket_watch_,
                         loop.WatchFd(socket_.fd(), [this] { DrainSocket(); }));
    if (pid != getpid()) pidfd_ = socket_.OpenPeerPidfd(pid);
    if (pidfd_.valid()) {
      TPL_ASSIGN_OR_RETURN(pidfd_watch_, loop.WatchFd(pidfd_.get(), [this] {
        DrainSocket();
        End(absl::UnavailableError("its process has ended"));
      }));
    }
    return absl::OkStatus();
  }

  const ConnectionTraits& traits() const override { return traits_; }

  void SetWakeHandler(std::function<void()> wake) override {
    wake_ = std::move(wake);
  }

  absl::StatusOr<size_t> Read(Segments into) override {
    const std::optional<size_t> count = reader_ ? reader_->Read(into) : 0;
    if (!count.has_value()) {
      return MakeError(absl::StatusCode::kDataLoss, Cause::kPeerFaulty,
                       "the shared ring is corrupt");
    }
    if (*count == 0 && !ended_.ok()) return ended_;
    if (*count > 0 && reader_->TakeWaitingWriter()) socket_.RingDoorbell();
    return *count;
  }

  absl::StatusOr<size_t> Write(Segments from) override {
    if (!ended_.ok()) return ended_;
    const size_t count = writer_ ? writer_->Write(from) : 0;
    if (count > 0 && writer_->TakeWaitingReader()) socket_.RingDoorbell();
    return count;
  }

  bool PrepareToWait(bool to_write) override {
    if (!ended_.ok()) return false;
    return rings_ == nullptr || (reader_->PrepareToWait() &&
                                 (!to_write || writer_->PrepareToWait()));
  }

  void Trim() override {
    if (writer_) writer_->Trim();
  }

  absl::StatusOr<uint64_t> SendFd(int fd) override {
    return socket_.SendFd(fd);
  }

  absl::StatusOr<UniqueFd> TakeFd(uint64_t ticket) override {
    if (!socket_.HasFd(ticket)) DrainSocket();
    return socket_.TakeFd(ticket);
  }

 private:
  absl::Status Map(const UniqueFd& file) {
    TPL_ASSIGN_OR_RETURN(rings_, MapRingFile(file));
    const bool connects = side_ == Side::kConnector;
    reader_.emplace(connects ? rings_->to_connector : rings_->to_listener);
    writer_.emplace(connects ? rings_->to_listener : rings_->to_connector);
    return absl::OkStatus();
  }

  void DrainSocket() {
    absl::Status status = socket_.Drain();
    if (rings_ == nullptr && socket_.HasFd(kRingTicket)) {
      const absl::StatusOr<UniqueFd> file = socket_.TakeFd(kRingTicket);
      status.Update(file.ok() ? Map(*file) : file.status());
    }
    status.ok() ? wake_() : End(status);
  }

  void End(const absl::Status& reason) {
    ended_.Update(reason);
    socket_watch_.reset();
    pidfd_watch_.reset();
    wake_();
  }

  PeerSocket socket_;
  const Side side_;
  ConnectionTraits traits_;
  UniqueFd pidfd_;
  MappedRings rings_;
  std::optional<RingReader> reader_;
  std::optional<RingWriter> writer_;
  absl::Status ended_;
  std::function<void()> wake_ = [] {};
  std::unique_ptr<FdWatch> socket_watch_;
  std::unique_ptr<FdWatch> pidfd_watch_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Connection>> NewConnection(EventLoop& loop,
                                                          UniqueFd socket,
                                                          Side side) {
  auto connection = std::make_unique<ShmConnection>(std::move(socket), side);
  TPL_RETURN_IF_ERROR(connection->Start(loop));
  return connection;
}

}  // namespace tensorpipe_like::shm
