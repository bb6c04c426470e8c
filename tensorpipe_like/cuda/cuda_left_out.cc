// Takes the place of this folder's other sources in a build without the
// toolkit.
#include "tensorpipe_like/cuda/missing_cuda.h"

namespace tensorpipe_like::cuda {

std::shared_ptr<CudaDeviceType> NewCudaDeviceType() {
  return std::make_shared<MissingCuda>(
      absl::UnimplementedError("CUDA is left out of this build: rebuild with "
                               "the CUDA Toolkit installed"));
}

}  // namespace tensorpipe_like::cuda
