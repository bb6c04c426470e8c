// Publishers, and tensors of floats for them.
#ifndef TENSORPIPE_LIKE_TESTS_PUBLISH_FLOATS_H_
#define TENSORPIPE_LIKE_TESTS_PUBLISH_FLOATS_H_

#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "tensorpipe_like/publisher.h"
#include "tests/api/link.h"
#include "tests/support/status.h"

namespace tensorpipe_like::test {

using Floats = std::vector<float>;

inline Floats Ramp(size_t size, float first) {
  Floats values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline Shard Whole(std::string name, Floats& values) {
  return {std::move(name),
          TensorView::Of(values.data(), {static_cast<int64_t>(values.size())})};
}

inline Publisher NewPublisher(const PublisherOptions& options = {}) {
  return OrDie(Publisher::Create(kAnyTcpUrl, options));
}

}  // namespace tensorpipe_like::test

#endif  // TENSORPIPE_LIKE_TESTS_PUBLISH_FLOATS_H_
