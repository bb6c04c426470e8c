// TCP under the name "tapped", for the connecting side: a test can watch each
// of its connections, and meddle with what is written there.
#ifndef TESTS_FAULTS_TAPPED_TRANSPORT_H_
#define TESTS_FAULTS_TAPPED_TRANSPORT_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tensorpipe_like/context.h"
#include "tensorpipe_like/transport.h"

namespace tensorpipe_like::test {

// Thread-safe.
class Taps {
 public:
  // Takes the place of Write() on a connection that has left the loop. They are
  // numbered as they were made, so the pipe's own is 0.
  using Meddler = std::function<absl::StatusOr<size_t>(
      size_t number, Connection& connection, Segments from)>;

  explicit Taps(Meddler meddler) : meddler_(std::move(meddler)) {}

  // This object must outlive the context.
  void RegisterOn(const Context& context);

  // All that has been written, by connection.
  std::vector<std::string> written() const;
  int open() const { return open_; }

 private:
  class TappedConnection;
  class TappedTransport;

  const Meddler meddler_;
  std::atomic<int> open_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::string> written_;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_FAULTS_TAPPED_TRANSPORT_H_
