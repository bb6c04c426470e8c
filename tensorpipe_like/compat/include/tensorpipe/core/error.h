#ifndef TENSORPIPE_CORE_ERROR_H_
#define TENSORPIPE_CORE_ERROR_H_

#include <string>
#include <utility>

#include "tensorpipe/common/error.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe {

// The pipe was misused, or given a message that it cannot carry.
class TENSORPIPE_EXPORT LogicError final : public BaseError {
 public:
  explicit LogicError(std::string text) : text_(std::move(text)) {}

  std::string what() const override;

 private:
  std::string text_;
};

// This side has closed the pipe, or its context.
class TENSORPIPE_EXPORT PipeClosedError final : public BaseError {
 public:
  std::string what() const override;
};

// This side has closed the listener, or its context.
class TENSORPIPE_EXPORT ListenerClosedError final : public BaseError {
 public:
  std::string what() const override;
};

// Never given: closing a context gives the two above.
class TENSORPIPE_EXPORT ContextClosedError final : public BaseError {
 public:
  std::string what() const override;
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_CORE_ERROR_H_
