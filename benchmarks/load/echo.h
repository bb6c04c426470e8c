// Both ends of an 8-byte echo on a pipe.
#ifndef BENCHMARKS_LOAD_ECHO_H_
#define BENCHMARKS_LOAD_ECHO_H_

#include <cstdint>
#include <functional>
#include <future>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "benchmarks/load/setting.h"
#include "examples/common/peer_process.h"

namespace programs {

enum class Form { kBlocking, kCallbacks };

inline const char* NameOf(Form form) {
  return form == Form::kBlocking ? "blocking" : "callbacks";
}

// A message of one word.
struct WordMessage {
  WordMessage() = default;
  WordMessage(const WordMessage&) = delete;
  WordMessage& operator=(const WordMessage&) = delete;

  uint64_t word = 0;
  const tpl::Message message = {
      .tensors = {{.view = tpl::TensorView::Bytes(&word, sizeof word)}}};
};

// Sends a new number each time, and checks the answer.
class EchoClient {
 public:
  explicit EchoClient(tpl::Pipe pipe);
  ~EchoClient();

  absl::Status Echo();

  // Echoes until `go_on`, which is called after each answer, gives false. Wait
  // for the result before any other use of this object.
  std::future<absl::Status> EchoFromCallbacks(std::function<bool()> go_on);

 private:
  absl::Status CheckAnswer() const;
  void StartEcho();

  tpl::Pipe pipe_;
  WordMessage request_;
  WordMessage answer_;
  std::function<bool()> go_on_;
  std::promise<absl::Status> result_;
};

// Answers until the peer closes the pipe.
std::future<absl::Status> AnswerFromCallbacks(tpl::Pipe pipe);

// The pipes that a server takes, on one context.
struct EchoService {
  Form form = Form::kBlocking;
  int idle_pipes = 0;  // These connect first. Each has a receive pending.
  int pipes = 1;       // Just one, in the blocking form.
};

// The process ends when its pipes have been closed.
absl::StatusOr<PeerProcess> StartEchoServer(const EchoService& service);

}  // namespace programs

#endif  // BENCHMARKS_LOAD_ECHO_H_
