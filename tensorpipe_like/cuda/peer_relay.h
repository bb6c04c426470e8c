#ifndef TENSORPIPE_LIKE_CUDA_PEER_RELAY_H_
#define TENSORPIPE_LIKE_CUDA_PEER_RELAY_H_

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tensorpipe_like/cuda/kernels.h"
#include "tensorpipe_like/cuda/streams.h"

namespace tensorpipe_like::cuda {

// Copies between two GPUs whose kernels cannot touch each other's memory. One
// packs into half of a pinned buffer while the other unpacks the other half.
class PeerRelay {
 public:
  static constexpr size_t kBufferBytes = size_t{8} << 20;

  // A stream, and its GPU's kernels.
  struct End {
    const OwnStream& stream;
    const Kernels& kernels;
  };

  // The stream and the kernels are the peer's.
  PeerRelay(OwnStream stream, std::shared_ptr<const Kernels> kernels,
            std::shared_ptr<void> buffer)
      : stream_(std::move(stream)),
        kernels_(std::move(kernels)),
        buffer_(std::move(buffer)) {}

  // The copies come after the work that `home` holds, and before its later
  // work. `home` is always the same. After an error some may be running.
  absl::Status Start(const End& home, bool to_home,
                     absl::Span<const Copy> copies) const;

  // Blocks until the peer's part has ended.
  void Settle() const { stream_.Settle(); }

 private:
  OwnStream stream_;
  std::shared_ptr<const Kernels> kernels_;
  std::shared_ptr<void> buffer_;
};

}  // namespace tensorpipe_like::cuda

#endif  // TENSORPIPE_LIKE_CUDA_PEER_RELAY_H_
