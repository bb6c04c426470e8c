#ifndef TENSORPIPE_LIKE_TENSOR_CPU_COPY_H_
#define TENSORPIPE_LIKE_TENSOR_CPU_COPY_H_

#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/tensor/cpu_transpose.h"

namespace tensorpipe_like::strided {

// CopyOnCpu() with an instruction set that the processor has.
void CopyWithIsa(const Copy& copy, Isa isa);

}  // namespace tensorpipe_like::strided

#endif  // TENSORPIPE_LIKE_TENSOR_CPU_COPY_H_
