#ifndef TRANSPORTS_SHM_SHARED_RINGS_H_
#define TRANSPORTS_SHM_SHARED_RINGS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "tensorpipe_like/unique_fd.h"
#include "transports/shm/ring.h"

namespace tensorpipe_like::shm {

struct SharedRings {
  Ring to_listener;
  Ring to_connector;
};

struct Unmapper {
  void operator()(SharedRings* rings) const;
};
using MappedRings = std::unique_ptr<SharedRings, Unmapper>;

// A sealed memfd that holds empty rings.
absl::StatusOr<UniqueFd> CreateRingFile();

// Checks the seals first: a file that can shrink could raise SIGBUS.
absl::StatusOr<MappedRings> MapRingFile(const UniqueFd& file);

}  // namespace tensorpipe_like::shm

#endif  // TRANSPORTS_SHM_SHARED_RINGS_H_
