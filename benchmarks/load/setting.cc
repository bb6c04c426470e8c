#include "benchmarks/load/setting.h"

#include "absl/strings/str_join.h"
#include "examples/common/paths.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {

absl::StatusOr<tpl::Pipe> Setting::Connect(const tpl::Context& context,
                                           const std::string& url) const {
  tpl::PathPolicy paths;
  if (over_tcp) paths.forbid = {"shm", "cma", "xth"};
  TPL_ASSIGN_OR_RETURN(tpl::Pipe pipe, context.Connect(url, {.paths = paths}));
  const tpl::PipeInfo info = pipe.Describe();
  if (info.transport != (over_tcp ? "tcp" : "shm")) {
    return absl::UnavailableError("on another route: " + info.ToString());
  }
  return pipe;
}

absl::StatusOr<tpl::Listener> ListenOnLoopback(const tpl::Context& context,
                                               const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(tpl::Listener listener, context.Listen(kLoopbackUrl));
  announce(listener.url());
  return listener;
}

absl::Status UnlessPeerClosed(const absl::Status& status) {
  return tpl::CauseOf(status) == tpl::Cause::kPeerClosed ? absl::OkStatus()
                                                         : status;
}

std::string ChannelsOf(const tpl::Pipe& pipe) {
  return absl::StrJoin(ChannelsUsed(pipe.Describe().sent), "+");
}

}  // namespace programs
