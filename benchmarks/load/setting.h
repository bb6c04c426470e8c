#ifndef BENCHMARKS_LOAD_SETTING_H_
#define BENCHMARKS_LOAD_SETTING_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "examples/common/peer_process.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace programs {

namespace tpl = tensorpipe_like;

// The route and the scale at which a scenario runs.
struct Setting {
  bool over_tcp = false;
  bool quick = false;

  // A count, size or time, which a quick run shrinks by `factor`.
  template <typename Amount>
  Amount Scaled(Amount amount, int factor) const {
    return quick ? amount / factor : amount;
  }
  int Turns(int count) const { return quick ? 1 : count; }

  // Fails unless the pipe took the route.
  absl::StatusOr<tpl::Pipe> Connect(const tpl::Context& context,
                                    const std::string& url) const;
};

absl::StatusOr<tpl::Listener> ListenOnLoopback(const tpl::Context& context,
                                               const Announce& announce);

// How a server's loop ended: OK if its client closed the pipe.
absl::Status UnlessPeerClosed(const absl::Status& status);

// The channels that have carried what `pipe` sent.
std::string ChannelsOf(const tpl::Pipe& pipe);

}  // namespace programs

#endif  // BENCHMARKS_LOAD_SETTING_H_
