// What a peer can pass on the socket beside the rings.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "transports/shm/peer_socket.h"
#include "transports/shm/shared_rings.h"

namespace tensorpipe_like::shm {
namespace {

UniqueFd SealedFile(size_t size, int seals) {
  UniqueFd file(memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  EXPECT_EQ(ftruncate(file.get(), static_cast<off_t>(size)), 0);
  EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
  return file;
}

TEST(SharedRings, MapsOnlyAFileThatCannotFault) {
  constexpr size_t kSize = sizeof(SharedRings);
  constexpr int kAllSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
  EXPECT_TRUE(MapRingFile(SealedFile(kSize, kAllSeals)).ok());
  EXPECT_FALSE(MapRingFile(SealedFile(kSize, kAllSeals & ~F_SEAL_SHRINK)).ok());
  EXPECT_FALSE(MapRingFile(SealedFile(kSize, kAllSeals | F_SEAL_WRITE)).ok());
  EXPECT_FALSE(MapRingFile(SealedFile(kSize / 2, kAllSeals)).ok());
  EXPECT_FALSE(MapRingFile(UniqueFd(eventfd(0, EFD_CLOEXEC))).ok());
}

class PeerSockets : public testing::Test {
 protected:
  static std::array<int, 2> NewPair() {
    std::array<int, 2> fds = {-1, -1};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                         fds.data()),
              0);
    return fds;
  }

  const std::array<int, 2> fds_ = NewPair();
  PeerSocket own_{UniqueFd(fds_[0])};
  PeerSocket peer_{UniqueFd(fds_[1])};
  const UniqueFd some_fd_{eventfd(0, EFD_CLOEXEC)};
};

TEST_F(PeerSockets, OnlyTheLatestDescriptorsAreHeld) {
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(peer_.SendFd(some_fd_.get()).ok());
  ASSERT_EQ(own_.Drain(), absl::OkStatus());
  EXPECT_TRUE(absl::IsNotFound(own_.TakeFd(35).status()));
  EXPECT_EQ(own_.TakeFd(36).status(), absl::OkStatus());
}

TEST_F(PeerSockets, AChildThatInheritsTheSocketDoesNotPassForThisProcess) {
  ASSERT_TRUE(peer_.SendFd(some_fd_.get()).ok());
  ASSERT_EQ(own_.Drain(), absl::OkStatus());
  EXPECT_EQ(own_.TakeOwnFd(0).status(), absl::OkStatus());
  const pid_t child = fork();
  if (child == 0) _exit(peer_.SendFd(some_fd_.get()).ok() ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_EQ(status, 0);
  ASSERT_EQ(own_.Drain(), absl::OkStatus());
  EXPECT_TRUE(absl::IsFailedPrecondition(own_.TakeOwnFd(1).status()));
}

TEST(CheckSameUser, AReusedPidDoesNotStandInForTheUser) {
  ucred peer = {.pid = getpid(), .uid = geteuid(), .gid = 0};
  EXPECT_EQ(CheckSameUser(peer, Side::kConnector), absl::OkStatus());
  ++peer.uid;
  EXPECT_TRUE(absl::IsPermissionDenied(CheckSameUser(peer, Side::kConnector)));
}

}  // namespace
}  // namespace tensorpipe_like::shm
