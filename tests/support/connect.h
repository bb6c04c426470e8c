// Pipes for tests, and what went through them.
#ifndef TESTS_SUPPORT_CONNECT_H_
#define TESTS_SUPPORT_CONNECT_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "tensorpipe_like/context.h"
#include "tensorpipe_like/options.h"
#include "tensorpipe_like/pipe.h"
#include "tensorpipe_like/pipe_info.h"
#include "tests/support/two_sides.h"

namespace tensorpipe_like::test {

inline constexpr const char* kAnyTcpUrl = "tcp://127.0.0.1:0";
inline constexpr const char* kAnyShmUrl = "shm://";

// The same in every process.
Credentials TestSecret();

// Called by both sides: the local one listens at `url`, and the peer connects.
// `paths` is this side's policy.
absl::StatusOr<Pipe> ConnectSides(Side& side, const Context& context,
                                  const std::string& url = kAnyTcpUrl,
                                  const PathPolicy& paths = {});

// The same, but the listener stays open in `kept`, for stripes.
absl::StatusOr<Pipe> ConnectSidesKeeping(Listener& kept, Side& side,
                                         const Context& context,
                                         const std::string& url,
                                         const PathPolicy& paths);

// By channel name, leaving out the channels that carried nothing.
using BytesByChannel = std::map<std::string, uint64_t>;
BytesByChannel CarriedBytes(const TrafficInfo& traffic);

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_CONNECT_H_
