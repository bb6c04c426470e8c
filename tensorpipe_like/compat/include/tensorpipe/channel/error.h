// Programs may name these errors, but pipes and listeners give none of them.
#ifndef TENSORPIPE_CHANNEL_ERROR_H_
#define TENSORPIPE_CHANNEL_ERROR_H_

#include <string>

#include "tensorpipe/common/error.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::channel {

class TENSORPIPE_EXPORT ContextClosedError final : public BaseError {
 public:
  std::string what() const override;
};

class TENSORPIPE_EXPORT ContextNotViableError final : public BaseError {
 public:
  std::string what() const override;
};

class TENSORPIPE_EXPORT ChannelClosedError final : public BaseError {
 public:
  std::string what() const override;
};

}  // namespace tensorpipe::channel

#endif  // TENSORPIPE_CHANNEL_ERROR_H_
