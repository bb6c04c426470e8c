#ifndef CHANNELS_CPU_UCX_UCX_CHANNEL_H_
#define CHANNELS_CPU_UCX_UCX_CHANNEL_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "tensorpipe_like/channel.h"
#include "tensorpipe_like/options.h"

namespace tensorpipe_like::channels {

// `option`, or else what TPL_UCX says.
absl::StatusOr<Ucx> ChooseUcx(std::optional<Ucx> option);

// Has UCX move the bytes, between any devices, so it serves both registries.
// Unless it is off, this loads UCX, and may block. If that fails, Check() has
// the reason.
std::shared_ptr<Channel> NewUcxChannel(Ucx use);

}  // namespace tensorpipe_like::channels

#endif  // CHANNELS_CPU_UCX_UCX_CHANNEL_H_
