// A transport written on the public headers alone. It uses Unix sockets, and
// moves so few bytes a call that every frame is cut somewhere.
#ifndef TESTS_API_TRICKLE_TRANSPORT_H_
#define TESTS_API_TRICKLE_TRANSPORT_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorpipe_like/transport.h"

namespace tensorpipe_like::test {

// An address is a name that is private to this process. One with commas is
// looked up, and stands for the names between them.
class TrickleTransport : public Transport {
 public:
  // Connect() refuses this name at once. Other names that nobody listens on
  // fail later, as a TCP connection does.
  static constexpr std::string_view kUnroutable = "unroutable";

  bool NeedsLookup(std::string_view address) const override;
  absl::StatusOr<std::vector<std::string>> Lookup(
      std::string_view address) const override;
  bool IsLocal(std::string_view /*address*/) const override { return true; }
  absl::StatusOr<std::unique_ptr<Acceptor>> Listen(
      ListenRequest request) override;
  absl::StatusOr<std::unique_ptr<Connection>> Connect(
      const ConnectRequest& request) override;

  // Read it only while no connect is under way.
  const std::vector<std::string>& dialled() const { return dialled_; }

 private:
  std::vector<std::string> dialled_;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_API_TRICKLE_TRANSPORT_H_
