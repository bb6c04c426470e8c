// The words of TensorPipe's error classes.
#include <netdb.h>

#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe/tensorpipe.h"
#include "tensorpipe_like/compat/errors.h"

namespace tensorpipe {

const Error Error::kSuccess;

Error::Error(std::shared_ptr<BaseError> error, const std::string& file,
             int line)
    : Error(std::move(error), absl::StrCat("at ", file, ":", line)) {}

std::string Error::what() const {
  if (error_ == nullptr) return "success";
  if (detail_.empty()) return error_->what();
  return absl::StrCat(error_->what(), " (", detail_, ")");
}

std::string SystemError::what() const {
  return absl::StrCat(call_, ": ", std::generic_category().message(code_));
}

std::string EOFError::what() const { return "eof"; }

std::string ShortReadError::what() const {
  return absl::StrCat("read ", moved_, " of ", wanted_, " bytes");
}

std::string ShortWriteError::what() const {
  return absl::StrCat("wrote ", moved_, " of ", wanted_, " bytes");
}

std::string LogicError::what() const { return "logic error: " + text_; }
std::string PipeClosedError::what() const { return "pipe closed"; }
std::string ListenerClosedError::what() const { return "listener closed"; }
std::string ContextClosedError::what() const { return "context closed"; }

namespace transport {

std::string ContextClosedError::what() const { return "transport closed"; }
std::string ContextNotViableError::what() const {
  return "transport not viable";
}
std::string ListenerClosedError::what() const { return "listener closed"; }
std::string ConnectionClosedError::what() const { return "connection closed"; }

std::string uv::UVError::what() const {
  if (code_ == tensorpipe_like::compat::kUvEndOfFile) return "EOF: end of file";
  return std::generic_category().message(-code_);
}
std::string uv::NoAddrFoundError::what() const { return "no address found"; }

std::string ibv::IbvError::what() const { return text_; }
std::string ibv::GetaddrinfoError::what() const {
  return absl::StrCat("getaddrinfo: ", gai_strerror(code_));
}
std::string ibv::NoAddrFoundError::what() const { return "no address found"; }

}  // namespace transport

namespace channel {

std::string ContextClosedError::what() const { return "context closed"; }
std::string ContextNotViableError::what() const { return "channel not viable"; }
std::string ChannelClosedError::what() const { return "channel closed"; }

}  // namespace channel
}  // namespace tensorpipe
