// Everything that a program needs to send and receive tensors. Authors of back
// ends also include transport.h, channel.h or device_type.h.
#ifndef TENSORPIPE_LIKE_TENSORPIPE_LIKE_H_
#define TENSORPIPE_LIKE_TENSORPIPE_LIKE_H_

#include "tensorpipe_like/cause.h"
#include "tensorpipe_like/context.h"
#include "tensorpipe_like/credentials.h"
#include "tensorpipe_like/device.h"
#include "tensorpipe_like/dtype.h"
#include "tensorpipe_like/listener.h"
#include "tensorpipe_like/message.h"
#include "tensorpipe_like/operation.h"
#include "tensorpipe_like/options.h"
#include "tensorpipe_like/peer_limits.h"
#include "tensorpipe_like/pipe.h"
#include "tensorpipe_like/pipe_info.h"
#include "tensorpipe_like/tensor_view.h"

#endif  // TENSORPIPE_LIKE_TENSORPIPE_LIKE_H_
