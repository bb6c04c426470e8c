// Programs may name these errors, but pipes and listeners give none of them.
#ifndef TENSORPIPE_TRANSPORT_ERROR_H_
#define TENSORPIPE_TRANSPORT_ERROR_H_

#include <string>

#include "tensorpipe/common/error.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::transport {

class TENSORPIPE_EXPORT ContextClosedError final : public BaseError {
 public:
  std::string what() const override;
};

class TENSORPIPE_EXPORT ContextNotViableError final : public BaseError {
 public:
  std::string what() const override;
};

class TENSORPIPE_EXPORT ListenerClosedError final : public BaseError {
 public:
  std::string what() const override;
};

class TENSORPIPE_EXPORT ConnectionClosedError final : public BaseError {
 public:
  std::string what() const override;
};

}  // namespace tensorpipe::transport

#endif  // TENSORPIPE_TRANSPORT_ERROR_H_
