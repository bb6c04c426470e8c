#ifndef TENSORPIPE_COMMON_ERROR_H_
#define TENSORPIPE_COMMON_ERROR_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <utility>

#include "tensorpipe/common/export.h"

namespace tensorpipe {

// A kind of failure. All those of the library are immutable.
class TENSORPIPE_EXPORT BaseError {
 public:
  virtual ~BaseError() = default;

  virtual std::string what() const = 0;
};

// Success, or a failure. A value type, whose copies share their BaseError.
class TENSORPIPE_EXPORT Error final {
 public:
  static const Error kSuccess;  // NOLINT(readability-identifier-naming)

  Error() = default;
  Error(std::shared_ptr<BaseError> error, const std::string& file, int line);

  // Not in TensorPipe. what() adds `detail` to the words of `error`.
  Error(std::shared_ptr<BaseError> error, std::string detail)
      : error_(std::move(error)), detail_(std::move(detail)) {}

  // True for a failure.
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator bool() const { return error_ != nullptr; }

  // Null unless it is a failure of this kind.
  template <typename Kind>
  std::shared_ptr<Kind> castToType() const {
    return std::dynamic_pointer_cast<Kind>(error_);
  }
  template <typename Kind>
  bool isOfType() const {
    return castToType<Kind>() != nullptr;
  }

  std::string what() const;

 private:
  std::shared_ptr<BaseError> error_;
  std::string detail_;
};

// A call failed with an errno value. A pipe over shm gives it for any fault but
// the end of its peer.
class TENSORPIPE_EXPORT SystemError final : public BaseError {
 public:
  explicit SystemError(const char* call, int code) : call_(call), code_(code) {}

  std::string what() const override;
  int errorCode() const { return code_; }

 private:
  std::string call_;
  int code_;
};

// The peer of a pipe over shm has closed it, or has died.
class TENSORPIPE_EXPORT EOFError final : public BaseError {
 public:
  std::string what() const override;
};

// The library gives neither of these two.
class TENSORPIPE_EXPORT ShortReadError final : public BaseError {
 public:
  ShortReadError(ssize_t wanted, ssize_t moved)
      : wanted_(wanted), moved_(moved) {}

  std::string what() const override;

 private:
  ssize_t wanted_;
  ssize_t moved_;
};

class TENSORPIPE_EXPORT ShortWriteError final : public BaseError {
 public:
  ShortWriteError(ssize_t wanted, ssize_t moved)
      : wanted_(wanted), moved_(moved) {}

  std::string what() const override;

 private:
  ssize_t wanted_;
  ssize_t moved_;
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_COMMON_ERROR_H_
