#include "tests/support/two_sides.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <optional>
#include <thread>

#include "gtest/gtest.h"
#include "tensorpipe_like/errors.h"
#include "tests/support/or_die.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {
namespace {

constexpr size_t kMaxNoteBytes = size_t{64} << 10;
constexpr std::string_view kBarrierNote = "(barrier)";

// Each packet starts with this, because an empty one would read as the end.
constexpr char kPacketMark = '>';

std::optional<std::string> ReadNote(int socket) {
  std::string packet(1 + kMaxNoteBytes, '\0');
  const ssize_t size =
      TEMP_FAILURE_RETRY(recv(socket, packet.data(), packet.size(), 0));
  if (size <= 0) return std::nullopt;
  return packet.substr(1, static_cast<size_t>(size) - 1);
}

std::pair<UniqueFd, UniqueFd> MakeSocketPair() {
  std::array<int, 2> fds = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    OrDie(ErrnoError(errno, "socketpair"));
  }
  return {UniqueFd(fds[0]), UniqueFd(fds[1])};
}

// Closes the socket at the end, so that the other side does not wait in vain.
void RunSide(const SideBody& body, Side side) {
  side.Barrier();
  body(side);
}

const testing::TestInfo& CurrentTest() {
  return *testing::UnitTest::GetInstance()->current_test_info();
}

// GoogleTest's record of properties is the one state that starts afresh with
// each run of a test.
bool IsFirstCallInTest(const testing::TestInfo& test) {
  const int properties = test.result()->test_property_count();
  testing::Test::RecordProperty("sides", 2);
  return test.result()->test_property_count() > properties;
}

}  // namespace

void Side::Tell(std::string_view note) {
  ASSERT_LE(note.size(), kMaxNoteBytes);
  const std::string packet = kPacketMark + std::string(note);
  if (TEMP_FAILURE_RETRY(send(socket_.get(), packet.data(), packet.size(),
                              MSG_NOSIGNAL)) < 0) {
    ADD_FAILURE() << ErrnoError(errno, "telling the other side");
  }
}

std::string Side::Hear(SourceLine where) {
  Checkpoint("waiting for the other side", where);
  std::optional<std::string> note = ReadNote(socket_.get());
  if (!note.has_value()) {
    ADD_FAILURE_AT(where.file, where.line) << "The other side has ended.";
  }
  return std::move(note).value_or("");
}

void Side::Barrier(SourceLine where) {
  Tell(kBarrierNote);
  const std::string note = Hear(where);
  if (!note.empty() && note != kBarrierNote) {
    ADD_FAILURE_AT(where.file, where.line)
        << "The other side is not at a barrier. It said: " << note;
  }
}

PeerProcess& Side::peer_process() {
  if (peer_process_ == nullptr) {
    OrDie(absl::FailedPreconditionError("this side has no peer process"));
  }
  return *peer_process_;
}

void Side::AwaitKill(SourceLine where) {
  Checkpoint("waiting to be killed", where);
  ReadNote(socket_.get());
  ADD_FAILURE_AT(where.file, where.line) << "The peer was not killed.";
}

void RunTwoSides(const SideBody& local, const SideBody& peer,
                 const TwoSidesOptions& options) {
  if (options.placement == Placement::kTwoThreads) {
    auto [local_socket, peer_socket] = MakeSocketPair();
    const std::jthread peer_thread(
        RunSide, std::cref(peer),
        Side(Side::Role::kPeer, std::move(peer_socket)));
    RunSide(local, Side(Side::Role::kLocal, std::move(local_socket)));
    return;
  }

  RunWithPeers(
      [&] {
        Peer other(options.peer_environment, options.peer_launcher);
        other.side().Barrier();
        local(other.side());
      },
      [&peer](Side& side) {
        side.Barrier();
        peer(side);
      });
}

Peer::Peer(const Environment& environment, const Launcher& launcher) {
  const testing::TestInfo& test = CurrentTest();
  auto [local_socket, peer_socket] = MakeSocketPair();
  process_ = std::make_unique<PeerProcess>(
      std::string(test.test_suite_name()) + "." + test.name(), environment,
      std::move(peer_socket), launcher);
  side_ = std::make_unique<Side>(Side::Role::kLocal, std::move(local_socket),
                                 process_.get());
}

Peer::~Peer() {
  side_.reset();
  EXPECT_OK(process_->Join());
}

void RunWithPeers(const std::function<void()>& local, const SideBody& peer) {
  ASSERT_TRUE(IsFirstCallInTest(CurrentTest()))
      << "All the peers of a test run the same body.";
  if (!IsPeerProcess()) return local();
  Side side(Side::Role::kPeer, TakeParentSocket());
  peer(side);
}

}  // namespace tensorpipe_like::test
