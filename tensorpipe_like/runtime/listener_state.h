#ifndef TENSORPIPE_LIKE_RUNTIME_LISTENER_STATE_H_
#define TENSORPIPE_LIKE_RUNTIME_LISTENER_STATE_H_

#include <deque>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorpipe_like/listener.h"
#include "tensorpipe_like/protocol/greeter.h"
#include "tensorpipe_like/runtime/call.h"
#include "tensorpipe_like/runtime/pipe_state.h"
#include "tensorpipe_like/runtime/url.h"

namespace tensorpipe_like::runtime {

class AcceptCall;

// What a Listener refers to: the listening side of handshakes, and the pipes
// that wait to be accepted. Create() and the const methods need no lock.
class ListenerState final : public Member,
                            public Chainable,
                            public std::enable_shared_from_this<ListenerState> {
 public:
  static absl::StatusOr<std::shared_ptr<ListenerState>> Create(
      ContextState& context, std::string_view url,
      const ListenOptions& options);
  ListenerState(ContextState& context, PathPolicy policy);

  Engine& engine() const { return context_->engine(); }
  const std::string& url() const { return url_; }

  void Accept(AcceptCall& call);
  void CancelAccept(AcceptCall& call, const absl::Status& reason);
  void StopConnecting() override;

 private:
  struct Handshake final : protocol::GuardedLoop::Owner {
    explicit Handshake(ListenerState& own_listener)
        : listener(own_listener), loop(listener.context_->loop(), *this) {}

    void OnOutOfMemory() override {
      listener.Abandon(position, OutOfMemoryError());
    }

    ListenerState& listener;
    protocol::GuardedLoop loop;
    std::list<Handshake>::iterator position;
    std::string transport;
    bool is_upgrade = false;
    std::string peer_address;
    std::unique_ptr<Watch> deadline;
    std::unique_ptr<protocol::Greeter> greeter;
    std::optional<protocol::Hello> greeting;
    std::string token;
    std::shared_ptr<PipeState> opening;
  };
  using Handshakes = std::list<Handshake>;

  absl::Status Open(const protocol::Paths& paths,
                    const TransportEntry& transport,
                    const std::vector<std::string>& addresses);
  absl::StatusOr<std::string> AddAcceptor(const TransportEntry& transport,
                                          const std::string& address,
                                          bool is_upgrade);

  void OnConnection(const std::string& transport, bool is_upgrade,
                    std::unique_ptr<Connection> connection);
  void AwaitGreeting(Handshakes::iterator handshake,
                     std::unique_ptr<Connection> connection);
  absl::Status OnGreeting(Handshake& handshake, protocol::Hello greeting);
  absl::Status OnConfirmation(Handshakes::iterator handshake,
                              protocol::Hello confirmation);
  void OnOpen(Handshakes::iterator handshake, const absl::Status& status);

  // It does not throw.
  void Abandon(Handshakes::iterator handshake, const absl::Status& reason);
  void HandOutPipes();

  const std::shared_ptr<ContextState> context_;
  const PathPolicy policy_;
  std::string url_;
  std::vector<std::unique_ptr<Acceptor>> acceptors_;
  std::vector<protocol::TransportOffer> offers_;
  std::vector<RefusedTransport> refused_;
  Handshakes handshakes_;
  std::deque<std::shared_ptr<PipeState>> unaccepted_;
  std::deque<AcceptCall*> accepts_;
  absl::Status closed_error_;
  bool closed_ = false;
};

class AcceptCall : public Call {
 public:
  using Result = absl::StatusOr<Pipe>;

  explicit AcceptCall(ListenerState& listener)
      : Call(listener.engine(), Kind::kPatient), listener_(listener) {}

  void Give(std::shared_ptr<PipeState> pipe);

  Result TakeResult(absl::Status status);
  static bool HoldsUserObjects() { return true; }

 private:
  const char* name() const override { return "the accept"; }
  void Start(const absl::Status& early_error) override {
    early_error.ok() ? listener_.Accept(*this) : Complete(early_error);
  }
  void Interrupt(const absl::Status& reason) override {
    listener_.CancelAccept(*this, reason);
  }

  ListenerState& listener_;
  std::shared_ptr<PipeState> pipe_;
};

}  // namespace tensorpipe_like::runtime

#endif  // TENSORPIPE_LIKE_RUNTIME_LISTENER_STATE_H_
