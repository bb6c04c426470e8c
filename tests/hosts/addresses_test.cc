// Which addresses a listener takes and reports on a host with several.
#include <sched.h>
#include <sys/mount.h>

#include <fstream>
#include <string>
#include <vector>

#include "tests/hosts/sandbox.h"
#include "tests/hosts/traffic.h"
#include "tests/support/log_book.h"
#include "tests/support/or_die.h"
#include "tests/support/status.h"
#include "tests/support/temporary_folder.h"

namespace tensorpipe_like::test {
namespace {

using Urls = std::vector<std::string>;

Urls UrlsOf(const std::string& url) {
  return OrDie(QuietContext().Listen(url, {.insecure = true})).urls();
}

// A container bridge, a link that is down, and then the real network.
void AddInterfaces() {
  SandboxShell(
      "set -e; for name in bridge down uplink; do"
      " ip link add name $name type veth peer name $name-far; done;"
      " ip address add 169.254.0.1/16 dev bridge;"
      " ip address add 198.51.100.1/24 dev bridge;"
      " ip address add 203.0.113.1/24 dev down;"
      " ip address add 192.0.2.1/24 dev uplink;"
      " for name in bridge uplink; do ip link set $name up; ip link set "
      "$name-far up;"
      " until ip link show $name | grep -q 'state UP'; do :; done; done;"
      " ip route add default via 192.0.2.254");
}

bool HasIpv6() { return std::ifstream("/proc/net/if_inet6").peek() != EOF; }

// For this thread, and those that it starts.
void UseHostsFile(const TemporaryFolder& folder, const std::string& lines) {
  std::ofstream(folder / "hosts") << lines;
  std::ofstream(folder / "nsswitch") << "hosts: files\n";
  ASSERT_EQ(unshare(CLONE_NEWNS), 0);
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(mount((folder / "hosts").c_str(), "/etc/hosts", nullptr, MS_BIND,
                  nullptr),
            0);
  // Where these exist, a daemon may answer in the file's place.
  mount((folder / "nsswitch").c_str(), "/etc/nsswitch.conf", nullptr, MS_BIND,
        nullptr);
  mount("none", "/run/nscd", "tmpfs", 0, nullptr);
}

TEST(Addresses, AWildcardListenerReportsThoseOfItsHostWithTheBestFirst) {
  InSandbox([] {
    EXPECT_EQ(UrlsOf("tcp://0.0.0.0:7000"), Urls{"tcp://127.0.0.1:7000"});
    AddInterfaces();
    Urls expected = {"tcp://192.0.2.1:7000", "tcp://198.51.100.1:7000",
                     "tcp://169.254.0.1:7000"};
    EXPECT_EQ(UrlsOf("tcp://0.0.0.0:7000"), expected);
    EXPECT_EQ(UrlsOf("tcp://198.51.100.1:7000"), Urls{expected[1]});
    if (!HasIpv6()) return;
    SandboxShell("ip address add 2001:db8::1/64 dev uplink nodad");
    EXPECT_EQ(UrlsOf("tcp://0.0.0.0:7000"), expected);
    expected.insert(expected.begin() + 1, "tcp://[2001:db8::1]:7000");
    EXPECT_EQ(UrlsOf("tcp://[::]:7000"), expected);
    SandboxShell(
        "ip address delete 192.0.2.1/24 dev uplink &&"
        " ip -6 route add default via 2001:db8::fe");
    expected.erase(expected.begin());
    EXPECT_EQ(UrlsOf("tcp://[::]:7000"), expected);
  });
}

TEST(Addresses, AnotherHostReachesAWildcardListenerAtItsUrl) {
  InSandbox([] {
    RunTwoSides(
        [](Side& side) {
          JoinNetworks(side);
          const Context context = QuietContext({.credentials = TestSecret()});
          for (const char* url : {"tcp://0.0.0.0:0", "tcp://%veth:0"}) {
            ASSERT_OK_AND_ASSIGN(const Pipe pipe,
                                 ConnectSides(side, context, url));
            EXPECT_EQ(pipe.Describe().transport, "tcp");
            side.Barrier();
          }
        },
        {.peer_launcher = {"unshare", "--net"}});
  });
}

TEST(Addresses, AnInterfaceCanBeNamed) {
  InSandbox([] {
    AddInterfaces();
    EXPECT_EQ(UrlsOf("tcp://%bridge:7000"), Urls{"tcp://198.51.100.1:7000"});
    const Context context = QuietContext();
    EXPECT_OK(context.Listen("tcp://%lo:0"));
    EXPECT_CONTAINS(context.Listen("tcp://%uplink:0").status(),
                    "no credentials");
    EXPECT_CONTAINS(context.Listen("tcp://%down:0").status(),
                    "these do: bridge, lo, uplink");
    for (const char* url :
         {"tcp://%:0", "tcp://%lo", "tcp://%lo:x", "tcp://l%o:0"}) {
      EXPECT_CODE(context.Listen(url), kInvalidArgument) << url;
    }
  });
}

TEST(Addresses, ANameThatResolvesBadlyIsExplained) {
  InSandbox([] {
    const TemporaryFolder folder;
    UseHostsFile(folder,
                 "127.0.0.1 localhost\n127.0.1.1 debian\nfe80::1 on-link\n");
    LogBook log;
    const Context context = OrDie(Context::Create({.log_sink = log.sink()}));
    const Listener listener = OrDie(context.Listen("tcp://debian:7000"));
    EXPECT_EQ(listener.url(), "tcp://127.0.1.1:7000");
    log.Await("only this host can reach");
    EXPECT_OK(context.Listen("tcp://0.0.0.0:0", {.insecure = true}));
    log.Await("no address that other hosts could use");
    EXPECT_CONTAINS(context.Connect("tcp://debian:7001").status(),
                    "127.0.1.1:7001");

    const ConnectOptions for_ever = {.timeout = absl::InfiniteDuration(),
                                     .wait_for_listener = true};
    for (const char* url : {"tcp://on-link:7000", "tcp://[fe80::1]:7000"}) {
      EXPECT_CONTAINS(context.Listen(url, {.insecure = true}).status(),
                      "link-local");
      EXPECT_CONTAINS(context.Connect(url, for_ever).status(), "link-local");
    }
  });
}

}  // namespace
}  // namespace tensorpipe_like::test
