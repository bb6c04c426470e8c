#include "examples/common/greeting.h"

#include "absl/strings/str_format.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace programs {

absl::StatusOr<std::string> Greet(
    const tpl::Pipe& pipe, const std::string& protocol,
    const std::string& device, const tpl::ReceiveDescriptorOptions& options) {
  const std::string prefix = protocol + " on ";
  TPL_RETURN_IF_ERROR(pipe.Send({.metadata = prefix + device}));

  // Only the descriptor: nothing is allocated for a stranger's tensors.
  const auto answer = pipe.ReceiveDescriptor(options);
  if (!answer.ok()) return tpl::Annotate(answer.status(), "no greeting");
  const std::string& words = answer->descriptor().metadata;
  if (!words.starts_with(prefix)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the peer %s does not speak %s: it said %s",
        tpl::Quote(pipe.peer_name()), protocol, tpl::Quote(words)));
  }
  return tpl::Printable(words.substr(prefix.size()));
}

}  // namespace programs
