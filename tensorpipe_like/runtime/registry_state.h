#ifndef TENSORPIPE_LIKE_RUNTIME_REGISTRY_STATE_H_
#define TENSORPIPE_LIKE_RUNTIME_REGISTRY_STATE_H_

#include <mutex>
#include <vector>

#include "tensorpipe_like/registry.h"
#include "tensorpipe_like/runtime/fork_detector.h"

namespace tensorpipe_like::runtime {

template <typename Backend>
struct RegistryState {
  ForkDetector fork_detector;
  std::mutex mutex;
  std::vector<typename Registry<Backend>::Entry> entries;  // Best first.
};

}  // namespace tensorpipe_like::runtime

#endif  // TENSORPIPE_LIKE_RUNTIME_REGISTRY_STATE_H_
