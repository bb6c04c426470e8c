#include "benchmarks/load/echo.h"

#include <memory>
#include <utility>
#include <vector>

#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

struct Responder {
  WordMessage request;
  WordMessage answer;
  tpl::Pipe pipe;
  std::promise<absl::Status> result;
};

void AwaitRequest(const std::shared_ptr<Responder>& responder) {
  responder->pipe.AsyncReceiveInto(
      responder->request.message.tensors, {},
      [responder](const absl::StatusOr<tpl::Receipt>& receipt) {
        if (!receipt.ok()) {
          responder->result.set_value(UnlessPeerClosed(receipt.status()));
          return;
        }
        responder->answer.word = responder->request.word;
        // What fails this send fails the next receive too.
        responder->pipe.AsyncSend(responder->answer.message);
        AwaitRequest(responder);
      });
}

absl::Status AnswerBlocking(const tpl::Pipe& pipe) {
  WordMessage echo;
  while (true) {
    TPL_RETURN_IF_ERROR(pipe.ReceiveInto(echo.message.tensors).status());
    TPL_RETURN_IF_ERROR(pipe.Send(echo.message));
  }
}

absl::Status ServeEchoes(const EchoService& service, const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(const tpl::Context context, tpl::Context::Create());
  TPL_ASSIGN_OR_RETURN(const tpl::Listener listener,
                       ListenOnLoopback(context, announce));
  std::vector<std::future<absl::Status>> results;
  for (int i = 0; i < service.idle_pipes + service.pipes; ++i) {
    TPL_ASSIGN_OR_RETURN(tpl::Pipe pipe, listener.Accept());
    if (i < service.idle_pipes || service.form == Form::kCallbacks) {
      results.push_back(AnswerFromCallbacks(std::move(pipe)));
    } else {
      TPL_RETURN_IF_ERROR(UnlessPeerClosed(AnswerBlocking(pipe)));
    }
  }
  for (auto& result : results) TPL_RETURN_IF_ERROR(result.get());
  return absl::OkStatus();
}

}  // namespace

EchoClient::EchoClient(tpl::Pipe pipe) : pipe_(std::move(pipe)) {}

// The server reports a close that goes wrong.
EchoClient::~EchoClient() { pipe_.Close().IgnoreError(); }

absl::Status EchoClient::Echo() {
  ++request_.word;
  TPL_RETURN_IF_ERROR(pipe_.Send(request_.message));
  TPL_RETURN_IF_ERROR(pipe_.ReceiveInto(answer_.message.tensors).status());
  return CheckAnswer();
}

std::future<absl::Status> EchoClient::EchoFromCallbacks(
    std::function<bool()> go_on) {
  go_on_ = std::move(go_on);
  result_ = {};
  std::future<absl::Status> result = result_.get_future();
  StartEcho();
  return result;
}

absl::Status EchoClient::CheckAnswer() const {
  return answer_.word == request_.word
             ? absl::OkStatus()
             : absl::DataLossError("an echo came back with wrong data");
}

void EchoClient::StartEcho() {
  ++request_.word;
  pipe_.AsyncSend(request_.message);
  pipe_.AsyncReceiveInto(answer_.message.tensors, {},
                         [this](const absl::StatusOr<tpl::Receipt>& receipt) {
                           const absl::Status status =
                               receipt.ok() ? CheckAnswer() : receipt.status();
                           if (status.ok() && go_on_()) return StartEcho();
                           // The waiter may destroy this object before
                           // set_value() returns.
                           std::promise<absl::Status> result =
                               std::move(result_);
                           result.set_value(status);
                         });
}

std::future<absl::Status> AnswerFromCallbacks(tpl::Pipe pipe) {
  const auto responder = std::make_shared<Responder>();
  responder->pipe = std::move(pipe);
  std::future<absl::Status> result = responder->result.get_future();
  AwaitRequest(responder);
  return result;
}

absl::StatusOr<PeerProcess> StartEchoServer(const EchoService& service) {
  return PeerProcess::Start(
      [&](const Announce& announce) { return ServeEchoes(service, announce); });
}

}  // namespace programs
