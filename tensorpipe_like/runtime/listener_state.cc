#include "tensorpipe_like/runtime/listener_state.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/runtime/handles.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::runtime {

absl::StatusOr<std::shared_ptr<ListenerState>> ListenerState::Create(
    ContextState& context, std::string_view url, const ListenOptions& options) {
  TPL_ASSIGN_OR_RETURN(const auto paths, context.MakePaths(options.paths));
  TPL_ASSIGN_OR_RETURN(const Url parsed, ParseUrl(url, *paths));
  const Transport& transport = *parsed.transport->backend;
  std::vector<std::string> addresses = {parsed.address};
  if (transport.NeedsLookup(parsed.address)) {
    TPL_ASSIGN_OR_RETURN(addresses, transport.Lookup(parsed.address));
  }

  const std::lock_guard lock(context.engine());
  auto listener = std::make_shared<ListenerState>(context, options.paths);
  TPL_RETURN_IF_ERROR(context.CheckOpen());
  TPL_RETURN_IF_ERROR(listener->Open(*paths, *parsed.transport, addresses));
  context.Add(*listener, listener);
  return listener;
}

ListenerState::ListenerState(ContextState& context, PathPolicy policy)
    : context_(context.shared_from_this()), policy_(std::move(policy)) {}

absl::Status ListenerState::Open(const protocol::Paths& paths,
                                 const TransportEntry& transport,
                                 const std::vector<std::string>& addresses) {
  // The first address that this host has. One that is in use is an error, or
  // two listeners could take the same name unnoticed.
  absl::StatusOr<std::string> bound =
      absl::UnavailableError("the name has no address");
  for (const std::string& address : addresses) {
    bound = AddAcceptor(transport, address, /*is_upgrade=*/false);
    if (!absl::IsUnavailable(bound.status())) break;
  }
  TPL_RETURN_IF_ERROR(bound.status());
  url_ = absl::StrCat(transport.name, "://", *bound);
  closed_error_ =
      MakeError(absl::StatusCode::kCancelled, Cause::kClosed,
                absl::StrCat("the listener at ", url_, " is closed"));
  if (!transport.status.ok()) {
    refused_.push_back({transport.name, MessageOf(transport.status)});
  }

  for (const TransportEntry& better : paths.transports) {
    if (!IsUpgrade(transport, better)) continue;
    const absl::StatusOr<std::string> address =
        better.status.ok()
            ? AddAcceptor(better, *better.backend->UpgradeAddress(),
                          /*is_upgrade=*/true)
            : better.status;
    if (address.ok()) {
      offers_.push_back({better.name, *address});
    } else {
      refused_.push_back({better.name, MessageOf(address.status())});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ListenerState::AddAcceptor(
    const TransportEntry& transport, const std::string& address,
    bool is_upgrade) {
  TPL_ASSIGN_OR_RETURN(
      auto acceptor,
      transport.backend->Listen({context_->loop(), address,
                                 [this, name = transport.name, is_upgrade](
                                     std::unique_ptr<Connection> connection) {
                                   OnConnection(name, is_upgrade,
                                                std::move(connection));
                                 }}));
  acceptors_.push_back(std::move(acceptor));
  return acceptors_.back()->address();
}

void ListenerState::OnConnection(const std::string& transport, bool is_upgrade,
                                 std::unique_ptr<Connection> connection) {
  const auto handshake = handshakes_.emplace(handshakes_.end(), *this);
  handshake->position = handshake;
  handshake->loop.Guard([&] {
    handshake->transport = transport;
    handshake->is_upgrade = is_upgrade;
    AwaitGreeting(handshake, std::move(connection));
  });
}

void ListenerState::AwaitGreeting(Handshakes::iterator handshake,
                                  std::unique_ptr<Connection> connection) {
  EventLoop& loop = handshake->loop;
  handshake->peer_address = connection->traits().peer_address;
  handshake->deadline =
      loop.After(context_->options().peer_timeout, [this, handshake] {
        Abandon(handshake, absl::DeadlineExceededError("it timed out"));
      });
  handshake->greeter = std::make_unique<protocol::Greeter>(
      loop, std::move(connection),
      [this, handshake](absl::StatusOr<protocol::Hello> hello) {
        absl::Status status = hello.status();
        if (status.ok()) {
          status = handshake->greeting.has_value()
                       ? OnConfirmation(handshake, *std::move(hello))
                       : OnGreeting(*handshake, *std::move(hello));
        }
        if (!status.ok()) Abandon(handshake, status);
      });
}

absl::Status ListenerState::OnGreeting(Handshake& handshake,
                                       protocol::Hello greeting) {
  TPL_RETURN_IF_ERROR(CommonVersion(greeting).status());
  protocol::Hello answer = context_->MakeHello();
  answer.refused = refused_;
  if (handshake.is_upgrade) {
    const auto first = std::find_if(handshakes_.begin(), handshakes_.end(),
                                    [&greeting](const Handshake& each) {
                                      return !each.token.empty() &&
                                             each.token == greeting.token;
                                    });
    if (first == handshakes_.end()) {
      return absl::PermissionDeniedError("it was not invited to this address");
    }
  } else if (!offers_.empty()) {
    TPL_ASSIGN_OR_RETURN(handshake.token, RandomToken());
    answer.token = handshake.token;
    answer.offers = offers_;
  }
  handshake.greeting = std::move(greeting);
  handshake.greeter->Send(answer);
  return absl::OkStatus();
}

absl::Status ListenerState::OnConfirmation(Handshakes::iterator handshake,
                                           protocol::Hello confirmation) {
  TPL_RETURN_IF_ERROR(confirmation.refusal);
  if (const auto* refused =
          protocol::FindEntry(refused_, handshake->transport)) {
    return absl::FailedPreconditionError(refused->reason);
  }
  TPL_ASSIGN_OR_RETURN(auto paths, context_->MakePaths(policy_));
  handshake->opening = PipeState::Create(
      *context_,
      {.stream = std::exchange(handshake->greeter, nullptr)->Release(),
       .paths = std::move(paths),
       .transport = handshake->transport,
       .refused_transports = std::move(confirmation.refused),
       .version = *CommonVersion(*handshake->greeting),
       .own = context_->MakeHello(),
       .peer = *handshake->greeting},
      [this, handshake](const absl::Status& status) {
        OnOpen(handshake, status);
      });
  return absl::OkStatus();
}

void ListenerState::OnOpen(Handshakes::iterator handshake,
                           const absl::Status& status) {
  std::shared_ptr<PipeState> pipe = std::move(handshake->opening);
  if (pipe == nullptr) return;  // Abandon() is aborting it.
  if (!status.ok()) return Abandon(handshake, status);
  handshakes_.erase(handshake);
  unaccepted_.push_back(std::move(pipe));  // If it throws, the session ends.
  HandOutPipes();
}

void ListenerState::Abandon(Handshakes::iterator handshake,
                            const absl::Status& reason) {
  // A peer that moves to another transport just hangs up.
  const bool is_routine = absl::IsUnavailable(reason) || closed_;
  HadMemoryFor([&] {
    context_->loop().Log(is_routine ? LogLevel::kDebug : LogLevel::kWarning,
                         absl::StrCat(url_, ": the handshake with ",
                                      Printable(handshake->peer_address),
                                      " failed: ", reason.message()));
    if (handshake->greeter != nullptr && !is_routine) {
      handshake->greeter->Send({.refusal = reason});
    }
  });
  if (handshake->opening != nullptr) {
    std::exchange(handshake->opening, nullptr)->Abort(reason);
  }
  handshakes_.erase(handshake);
}

void ListenerState::Accept(AcceptCall& call) {
  if (closed_) return call.Complete(closed_error_);
  accepts_.push_back(&call);
  HandOutPipes();
}

void ListenerState::CancelAccept(AcceptCall& call, const absl::Status& reason) {
  std::erase(accepts_, &call);
  call.Complete(reason);
}

void ListenerState::HandOutPipes() {
  while (!accepts_.empty() && !unaccepted_.empty()) {
    accepts_.front()->Give(std::move(unaccepted_.front()));
    accepts_.pop_front();
    unaccepted_.pop_front();
  }
}

void ListenerState::StopConnecting() {
  if (std::exchange(closed_, true)) return;
  acceptors_.clear();
  while (!handshakes_.empty()) Abandon(handshakes_.begin(), closed_error_);
  for (const auto& pipe : unaccepted_) pipe->Abort(closed_error_);
  unaccepted_.clear();
  for (AcceptCall* call : accepts_) call->Complete(closed_error_);
  accepts_.clear();
  context_->Remove(*this);
}

void AcceptCall::Give(std::shared_ptr<PipeState> pipe) {
  pipe_ = std::move(pipe);
  Complete(absl::OkStatus());
}

absl::StatusOr<Pipe> AcceptCall::TakeResult(absl::Status status) {
  if (!status.ok()) return status;
  return Handles::Make<Pipe>(std::move(pipe_));
}

}  // namespace tensorpipe_like::runtime
