#ifndef TENSORPIPE_LIKE_PROTOCOL_LINK_H_
#define TENSORPIPE_LIKE_PROTOCOL_LINK_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "tensorpipe_like/protocol/device_copier.h"
#include "tensorpipe_like/protocol/frame_stream.h"
#include "tensorpipe_like/protocol/guarded_loop.h"
#include "tensorpipe_like/protocol/paths.h"
#include "tensorpipe_like/protocol/side_door.h"
#include "tensorpipe_like/wire.h"

namespace tensorpipe_like::protocol {

// What the parts of one session share.
struct Link {
  // Has the session polled soon.
  void Wake() const {
    if (poller != nullptr) poller->Wake();
  }

  // Queues a control frame, which the session writes at the end of its turn.
  void Send(FrameType type, const WireWriter& body = {}) const {
    stream->writer.Queue(type, body.view());
  }

  // Whether tensors must wait until the peer reads, whatever credit it gives.
  bool backlogged() const {
    return stream->writer.copied_bytes() >= max_backlog;
  }

  void Log(LogLevel level, std::string_view what) const {
    loop.Log(level, label + ": " + std::string(what));
  }

  GuardedLoop& loop;
  DeviceCopier& copier;
  std::shared_ptr<const Paths> paths;
  std::unique_ptr<FrameStream> stream;
  std::string label;  // Names the peer and the transport.
  std::unique_ptr<PollerWatch> poller;
  size_t max_backlog;
  std::unique_ptr<SideDoor> side_door;  // May be null.
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_LINK_H_
