// The arguments and results of a pipe's calls. All are value types, and own no
// tensor memory. Metadata is any bytes.
#ifndef TENSORPIPE_CORE_MESSAGE_H_
#define TENSORPIPE_CORE_MESSAGE_H_

#include <cstddef>
#include <string>
#include <vector>

#include "tensorpipe/common/buffer.h"
#include "tensorpipe/common/device.h"
#include "tensorpipe/common/optional.h"

namespace tensorpipe {

// What Pipe::write() sends. Lengths are in bytes, and may be zero.
class Message final {
 public:
  // Always in host memory.
  struct Payload {
    void* data = nullptr;
    size_t length = 0;
    std::string metadata = {};
  };

  struct Tensor {
    Buffer buffer = {};
    size_t length = 0;

    // The receiver's buffer must be there. Without it, the receiver chooses.
    optional<Device> targetDevice = {};
    std::string metadata = {};
  };

  std::string metadata = {};
  std::vector<Payload> payloads = {};
  std::vector<Tensor> tensors = {};
};

// A message without its data.
class Descriptor final {
 public:
  struct Payload {
    size_t length = 0;
    std::string metadata = {};
  };

  struct Tensor {
    size_t length = 0;
    Device sourceDevice = {};
    optional<Device> targetDevice = {};
    std::string metadata = {};
  };

  std::string metadata = {};
  std::vector<Payload> payloads = {};
  std::vector<Tensor> tensors = {};
};

// Where Pipe::read() puts the data: an entry for each of the descriptor's, with
// room for its length.
class Allocation final {
 public:
  struct Payload {
    void* data = nullptr;
  };

  struct Tensor {
    Buffer buffer = {};
  };

  std::vector<Payload> payloads = {};
  std::vector<Tensor> tensors = {};
};

}  // namespace tensorpipe

#endif  // TENSORPIPE_CORE_MESSAGE_H_
