// TensorPipe's API on top of tensorpipe_like, for programs that were written
// for TensorPipe. Both ends of a pipe must use it. docs/migration.md lists what
// differs.
#ifndef TENSORPIPE_TENSORPIPE_H_
#define TENSORPIPE_TENSORPIPE_H_

// TensorPipe's programs may count on getting these from here.
#include <cassert>
#include <sstream>

#include "tensorpipe/channel/basic/factory.h"
#include "tensorpipe/channel/cma/factory.h"
#include "tensorpipe/channel/context.h"
#include "tensorpipe/channel/error.h"
#include "tensorpipe/channel/mpt/factory.h"
#include "tensorpipe/channel/xth/factory.h"
#include "tensorpipe/common/buffer.h"
#include "tensorpipe/common/cpu_buffer.h"
#include "tensorpipe/config.h"
#include "tensorpipe/core/context.h"
#include "tensorpipe/core/error.h"
#include "tensorpipe/core/listener.h"
#include "tensorpipe/core/message.h"
#include "tensorpipe/core/pipe.h"
#include "tensorpipe/transport/context.h"
#include "tensorpipe/transport/error.h"
#include "tensorpipe/transport/ibv/error.h"
#include "tensorpipe/transport/ibv/factory.h"
#include "tensorpipe/transport/ibv/utility.h"
#include "tensorpipe/transport/shm/factory.h"
#include "tensorpipe/transport/uv/error.h"
#include "tensorpipe/transport/uv/factory.h"
#include "tensorpipe/transport/uv/utility.h"

#endif  // TENSORPIPE_TENSORPIPE_H_
