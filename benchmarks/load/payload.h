#ifndef BENCHMARKS_LOAD_PAYLOAD_H_
#define BENCHMARKS_LOAD_PAYLOAD_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "benchmarks/load/setting.h"

namespace programs {

struct PayloadShape {
  int tensors = 1;
  size_t tensor_bytes = 0;  // A multiple of 8.
};

// A message on the heap, named as a state dict is, to send or receive many
// times. Writing or checking all of it each time would disturb the timings, so
// a serial number is stamped on a few words, and the rest is checked once.
class Payload {
 public:
  explicit Payload(const PayloadShape& shape);  // All zeros.
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;

  const tpl::Message& message() const { return message_; }

  // For the sender: once, and before each send.
  void Fill();
  void StampNext();

  // For the receiver: after each receive, and after the last.
  absl::Status CheckNextStamp();
  absl::Status CheckAll() const;

 private:
  std::vector<uint64_t> words_;
  tpl::Message message_;
  uint64_t serial_ = 0;
};

}  // namespace programs

#endif  // BENCHMARKS_LOAD_PAYLOAD_H_
