// Bytes that show whether a tensor arrived whole, in order and fresh.
#ifndef EXAMPLES_COMMON_TEST_PATTERN_H_
#define EXAMPLES_COMMON_TEST_PATTERN_H_

#include <cstdint>

#include "absl/status/status.h"
#include "examples/common/device_memory.h"

namespace programs {

absl::Status WritePattern(DeviceMemory& memory, const tpl::TensorView& view,
                          uint64_t seed);

// kDataLoss unless `view` holds what WritePattern() makes of `seed`.
absl::Status CheckPattern(DeviceMemory& memory, const tpl::TensorView& view,
                          uint64_t seed);

}  // namespace programs

#endif  // EXAMPLES_COMMON_TEST_PATTERN_H_
