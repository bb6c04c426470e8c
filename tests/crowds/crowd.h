// What the tests of many pipes share.
#ifndef TESTS_CROWDS_CROWD_H_
#define TESTS_CROWDS_CROWD_H_

#include <sys/resource.h>

#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorpipe_like/context.h"

namespace tensorpipe_like::test {

// A way to reach a listener.
struct Approach {
  std::string name;
  std::string url;
  PathPolicy paths;
  std::string transport;  // That the pipe ends up on.
};

std::vector<Approach> AllApproaches();

inline void PrintTo(const Approach& approach, std::ostream* out) {
  *out << approach.name;
}

// Sets the soft limit on descriptors while it lives. Peers inherit it.
class DescriptorLimit {
 public:
  explicit DescriptorLimit(rlim_t limit);
  DescriptorLimit(const DescriptorLimit&) = delete;
  DescriptorLimit& operator=(const DescriptorLimit&) = delete;
  ~DescriptorLimit();

  // An error if the hard limit forbids it.
  const absl::Status& status() const { return status_; }

 private:
  rlimit before_ = {};
  absl::Status status_;
};

// Starts all the connects before it waits for any.
std::vector<absl::StatusOr<Pipe>> ConnectAtOnce(const Context& context,
                                                const std::string& url,
                                                const PathPolicy& paths,
                                                int count);

// A small message that carries a number, in its metadata and as a pattern.
absl::Status SendNumber(const Pipe& pipe, int number);
absl::StatusOr<int> ReceiveNumber(const Pipe& pipe);

}  // namespace tensorpipe_like::test

#endif  // TESTS_CROWDS_CROWD_H_
