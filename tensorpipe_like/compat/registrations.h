#ifndef TENSORPIPE_LIKE_COMPAT_REGISTRATIONS_H_
#define TENSORPIPE_LIKE_COMPAT_REGISTRATIONS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "tensorpipe/channel/context.h"
#include "tensorpipe/transport/context.h"
#include "tensorpipe_like/compat/twins.h"
#include "tensorpipe_like/context.h"

namespace tensorpipe_like::compat {

struct Registration {
  std::string name;
  int64_t priority = 0;
  const Twin* twin = nullptr;
};

// The back ends that a program has registered, and the native paths that they
// allow. It throws as tensorpipe::Context says.
class Registrations {
 public:
  // `native` must outlive it, and gets a channel of last resort.
  explicit Registrations(const Context& native);

  void Add(int64_t priority, std::string name,
           const tensorpipe::transport::Context* transport);
  void Add(int64_t priority, std::string name,
           const tensorpipe::channel::Context* channel);

  Registration TransportNamed(const std::string& scheme) const;

  // A connector moves to whatever it shares with the listener's offer.
  PathPolicy ForConnecting() const { return PolicyWith(transports_); }

  // One of a listener's transports offers those of the others that rank higher.
  PathPolicy ForListening(const Registration& transport,
                          std::vector<Registration> all) const;

  // Channels that are not viable count too: the last resort stands in for them.
  unsigned routes() const { return routes_; }

 private:
  PathPolicy PolicyWith(const std::vector<Registration>& transports) const;
  void ForbidChannels(const ChannelRegistry& registry,
                      PathPolicy& policy) const;

  const Context& native_;
  std::vector<Registration> transports_;
  std::vector<Registration> channels_;
  unsigned routes_ = kNoRoutes;
};

}  // namespace tensorpipe_like::compat

#endif  // TENSORPIPE_LIKE_COMPAT_REGISTRATIONS_H_
