#include "tensorpipe_like/compat/registrations.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/channel.h"
#include "tensorpipe_like/compat/back_ends.h"
#include "tensorpipe_like/compat/errors.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::compat {
namespace {

constexpr std::string_view kLastResortName = "last_resort";

// `basic` again, for tensors that no registered channel can take. TensorPipe's
// cma and xth work over TCP, and its mpt over shm; their twins do not.
class LastResortChannel final : public Channel {
 public:
  explicit LastResortChannel(std::shared_ptr<Channel> basic)
      : basic_(std::move(basic)) {}

  ChannelTraits traits() const override {
    ChannelTraits traits = basic_->traits();
    traits.min_bytes = std::numeric_limits<int64_t>::max();
    return traits;
  }
  absl::StatusOr<std::unique_ptr<Lane>> OpenReceiver(
      const LaneRequest& request) override {
    return basic_->OpenReceiver(request);
  }
  absl::StatusOr<std::unique_ptr<Lane>> OpenSender(
      const LaneRequest& request) override {
    return basic_->OpenSender(request);
  }

 private:
  const std::shared_ptr<Channel> basic_;
};

// Gives the back end's twin, or null for a foreign one that is not viable.
template <typename Interface>
const Twin* Enrol(std::vector<Registration>& list, int64_t priority,
                  std::string name, const Interface* given) {
  const auto refuse = [&name](const std::string& reason) {
    return std::runtime_error(
        absl::StrCat("cannot register ", Quote(name), ": ", reason));
  };
  if (name.empty()) throw refuse("the name is empty");
  if (given == nullptr) throw refuse("the back end is null");
  for (const Registration& other : list) {
    if (other.name == name) throw refuse("the name is taken");
    if (other.priority == priority) {
      throw refuse(absl::StrCat(Quote(other.name), " has priority ", priority));
    }
  }
  const auto* back_end = dynamic_cast<const BackEnd*>(given);
  if (back_end == nullptr) {
    if (!given->isViable()) return nullptr;
    throw refuse("a back end of one's own needs the native API");
  }
  if (back_end->viable()) {
    list.push_back({std::move(name), priority, &back_end->twin()});
  }
  return &back_end->twin();
}

// Nothing if it is not registered.
std::optional<int64_t> PriorityOf(std::string_view native_name,
                                  const std::vector<Registration>& list) {
  std::optional<int64_t> highest;
  for (const Registration& each : list) {
    if (each.twin->native_name == native_name && highest < each.priority) {
      highest = each.priority;
    }
  }
  return highest;
}

// For a back end that has just been enrolled, if it is viable.
void AddUcx(const std::vector<Registration>& list, const Twin* twin,
            const ChannelRegistry& registry, std::string_view name) {
  constexpr int kBesideTheNativeOne = 151;
  if (list.empty() || list.back().twin != twin || registry.Find(name).ok()) {
    return;
  }
  const absl::Status status =
      registry.Register(name, kBesideTheNativeOne, NewUcxChannel());
  if (!status.ok()) Throw(status);
}

}  // namespace

Registrations::Registrations(const Context& native) : native_(native) {
  const ChannelRegistry channels = native.cpu_channels();
  const absl::Status status =
      channels.Register(kLastResortName, /*priority=*/0,
                        std::make_shared<LastResortChannel>(
                            ValueOrThrow(channels.Find(kBasic.native_name))));
  if (!status.ok()) Throw(status);
}

void Registrations::Add(int64_t priority, std::string name,
                        const tensorpipe::transport::Context* transport) {
  const Twin* twin = Enrol(transports_, priority, std::move(name), transport);
  if (twin == &kIbv) {
    AddUcx(transports_, twin, native_.cpu_channels(), kIbvChannelName);
  }
}

void Registrations::Add(int64_t priority, std::string name,
                        const tensorpipe::channel::Context* channel) {
  const Twin* twin = Enrol(channels_, priority, std::move(name), channel);
  if (twin != nullptr) routes_ |= twin->routes;
  if (twin == &kCudaGdr) {
    AddUcx(channels_, twin, native_.cuda_channels(), twin->native_name);
  }
}

Registration Registrations::TransportNamed(const std::string& scheme) const {
  for (const Registration& transport : transports_) {
    if (transport.name == scheme) return transport;
  }
  throw std::invalid_argument(
      absl::StrCat("no viable transport is registered as ", Quote(scheme)));
}

PathPolicy Registrations::ForListening(const Registration& transport,
                                       std::vector<Registration> all) const {
  std::erase_if(all, [&transport](const Registration& other) {
    return other.priority < transport.priority;
  });
  return PolicyWith(all);
}

PathPolicy Registrations::PolicyWith(
    const std::vector<Registration>& transports) const {
  PathPolicy policy;
  for (const auto& entry : native_.transports().List()) {
    if (!PriorityOf(entry.name, transports).has_value()) {
      policy.forbid.push_back(entry.name);
    }
  }
  ForbidChannels(native_.cpu_channels(), policy);
  ForbidChannels(native_.cuda_channels(), policy);
  return policy;
}

// The native order is fixed, and each channel works wherever those before it
// do. So one that the program ranks below a later one must be left out.
void Registrations::ForbidChannels(const ChannelRegistry& registry,
                                   PathPolicy& policy) const {
  auto entries = registry.List();
  std::reverse(entries.begin(), entries.end());
  std::optional<int64_t> best_of_later;
  for (const auto& entry : entries) {
    const std::optional<int64_t> priority = PriorityOf(entry.name, channels_);
    if (priority > best_of_later) {
      best_of_later = priority;
    } else if (entry.name != kLastResortName && entry.name != kIbvChannelName &&
               entry.name != kCudaBasic.native_name) {
      policy.forbid.push_back(entry.name);
    }
  }
}

}  // namespace tensorpipe_like::compat
