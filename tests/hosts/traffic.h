// Data to send across, and ways to see which path it took.
#ifndef TESTS_HOSTS_TRAFFIC_H_
#define TESTS_HOSTS_TRAFFIC_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "tensorpipe_like/tensorpipe_like.h"
#include "tests/support/connect.h"
#include "tests/support/log_book.h"
#include "tests/support/test_buffer.h"
#include "tests/support/two_sides.h"

namespace tensorpipe_like::test {

// Too large to ride inline, so it takes a channel.
inline constexpr size_t kBulk = 300 * kKiB;

// Longer than the watchdog waits: what needs this timeout fails the test.
inline constexpr absl::Duration kForever = absl::Hours(1);

// Its log is dropped unless `options` has a sink.
Context QuietContext(ContextOptions options = {});

// Puts `cma` first, as "pull", and for tensors of every size.
void PreferPulls(const Context& context);

// As ConnectSides(), but the peer listens.
absl::StatusOr<Pipe> ConnectToPeer(Side& side, const Context& context,
                                   const std::string& url = kAnyTcpUrl,
                                   const PathPolicy& paths = {});

// Called by both sides: each sends a tensor to the other, and checks the one
// that it gets.
absl::Status Exchange(const Side& side, const Pipe& pipe,
                      const TestMemory& memory, size_t size = kBulk);

// Why the path is not used, or "" if nothing says so.
std::string Refusal(const PipeInfo& info, std::string_view transport);
std::string Refusal(const TrafficInfo& traffic, std::string_view channel);

}  // namespace tensorpipe_like::test

#endif  // TESTS_HOSTS_TRAFFIC_H_
