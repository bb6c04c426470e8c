// The parts of DLPack 1's ABI that its 0.6 header, Debian 12's, lacks.
#ifndef PYTHON_NATIVE_DLPACK_ABI_H_
#define PYTHON_NATIVE_DLPACK_ABI_H_

#include <dlpack/dlpack.h>

#include <cstdint>

namespace tensorpipe_like::python {

inline constexpr char kLegacyCapsule[] = "dltensor";
inline constexpr char kVersionedCapsule[] = "dltensor_versioned";
inline constexpr char kExchangeCapsule[] = "dlpack_exchange_api";

inline constexpr uint32_t kDLPackMajor = 1;
inline constexpr uint32_t kDLPackMinor = 1;

// DLManagedTensorVersioned.
struct VersionedTensor {
  static constexpr uint64_t kReadOnly = 1;
  static constexpr uint64_t kCopied = 2;
  static constexpr uint64_t kPadded = 4;

  uint32_t major = kDLPackMajor;
  uint32_t minor = kDLPackMinor;
  void* manager_ctx = nullptr;
  void (*deleter)(VersionedTensor* self) = nullptr;
  uint64_t flags = 0;
  DLTensor dl_tensor = {};
};

// DLPackExchangeAPI. A function that returns non-zero has set a Python error.
struct ExchangeApi {
  uint32_t major;
  uint32_t minor;
  const ExchangeApi* previous;
  void* managed_tensor_allocator;
  int (*managed_tensor_from_py_object_no_sync)(void* object,
                                               VersionedTensor** out);
  void* managed_tensor_to_py_object_no_sync;
  void* dltensor_from_py_object_no_sync;
  int (*current_work_stream)(DLDeviceType type, int32_t index, void** out);
};

}  // namespace tensorpipe_like::python

#endif  // PYTHON_NATIVE_DLPACK_ABI_H_
