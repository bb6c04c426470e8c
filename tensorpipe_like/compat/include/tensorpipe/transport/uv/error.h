#ifndef TENSORPIPE_TRANSPORT_UV_ERROR_H_
#define TENSORPIPE_TRANSPORT_UV_ERROR_H_

#include <string>

#include "tensorpipe/common/error.h"
#include "tensorpipe/common/export.h"

namespace tensorpipe::transport::uv {

// A pipe over TCP could not connect or has lost its peer, or a lookup failed.
class TENSORPIPE_EXPORT UVError final : public BaseError {
 public:
  // A code of libuv: a negated errno value, or UV_EOF.
  explicit UVError(int code) : code_(code) {}

  std::string what() const override;

 private:
  int code_;
};

class TENSORPIPE_EXPORT NoAddrFoundError final : public BaseError {
 public:
  std::string what() const override;
};

}  // namespace tensorpipe::transport::uv

#endif  // TENSORPIPE_TRANSPORT_UV_ERROR_H_
