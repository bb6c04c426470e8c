#ifndef TENSORPIPE_COMMON_CPU_BUFFER_H_
#define TENSORPIPE_COMMON_CPU_BUFFER_H_

#include "tensorpipe/common/device.h"

namespace tensorpipe {

// Points at host memory that somebody else owns.
struct CpuBuffer {
  void* ptr = nullptr;

  Device getDevice() const { return {kCpuDeviceType, 0}; }
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_COMMON_CPU_BUFFER_H_
