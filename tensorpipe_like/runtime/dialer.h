#ifndef TENSORPIPE_LIKE_RUNTIME_DIALER_H_
#define TENSORPIPE_LIKE_RUNTIME_DIALER_H_

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorpipe_like/protocol/greeter.h"
#include "tensorpipe_like/runtime/url.h"

namespace tensorpipe_like::runtime {

// Greets a URL until a listener answers. It tries every address of a name, each
// a little after the last, so that one that swallows packets delays no other.
class Dialer {
 public:
  struct Answer {
    std::unique_ptr<protocol::FrameStream> stream;
    protocol::Hello hello;
  };

  // Called once, later. It may destroy the dialer.
  using Handler = std::function<void(absl::StatusOr<Answer>)>;

  // With `persist`, it starts again whenever nobody seems to be there.
  Dialer(EventLoop& loop, Url url, protocol::Hello greeting, bool persist,
         Handler handler);

  // Why the last round failed, if one has.
  const absl::Status& last_error() const { return last_error_; }

 private:
  using Attempts = std::list<std::unique_ptr<protocol::Greeter>>;

  void StartRound();
  void OnAddresses(absl::StatusOr<std::vector<std::string>> addresses);
  void TryNextAddress();
  void OnReply(Attempts::iterator attempt, const std::string& address,
               absl::StatusOr<protocol::Hello> reply);
  void NoteError(const std::string& address, const absl::Status& error);
  void EndRound();
  void Finish(absl::StatusOr<Answer> result);

  EventLoop& loop_;
  const Url url_;
  const protocol::Hello greeting_;
  const bool persist_;
  Handler handler_;

  std::vector<std::string> addresses_;
  size_t next_address_ = 0;
  Attempts attempts_;
  std::unique_ptr<Watch> next_step_;
  absl::Duration pause_ = absl::Milliseconds(5);
  absl::Status round_error_;
  absl::Status last_error_;
};

}  // namespace tensorpipe_like::runtime

#endif  // TENSORPIPE_LIKE_RUNTIME_DIALER_H_
