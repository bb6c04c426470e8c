// CUDA buffers and channels. They need neither the CUDA Toolkit nor its runtime
// library: the driver is loaded at run time.
#ifndef TENSORPIPE_TENSORPIPE_CUDA_H_
#define TENSORPIPE_TENSORPIPE_CUDA_H_

// TensorPipe's programs may count on getting the runtime's header from here.
#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#endif

#include "tensorpipe/channel/cuda_basic/factory.h"
#include "tensorpipe/channel/cuda_gdr/factory.h"
#include "tensorpipe/channel/cuda_ipc/factory.h"
#include "tensorpipe/channel/cuda_xth/factory.h"
#include "tensorpipe/common/cuda_buffer.h"
#include "tensorpipe/config_cuda.h"

#endif  // TENSORPIPE_TENSORPIPE_CUDA_H_
