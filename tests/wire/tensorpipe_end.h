// Plays the library's part of a recording, through the TensorPipe API.
#ifndef TESTS_WIRE_TENSORPIPE_END_H_
#define TESTS_WIRE_TENSORPIPE_END_H_

#include <tensorpipe/tensorpipe.h>

#include <deque>
#include <memory>
#include <string>

#include "tests/wire/codec.h"
#include "tests/wire/script.h"

namespace tensorpipe_like::test::wire {

class TensorPipeEnd {
 public:
  explicit TensorPipeEnd(Codec& codec) : codec_(codec) {}

  Verbs verbs();

 private:
  void Connect(const std::string& tcp_url);
  void AddEntry(Words words);
  void ExpectRead();

  Codec& codec_;
  std::deque<std::string> data_;  // Of the entries, in their order.
  tensorpipe::Message message_;
  std::unique_ptr<tensorpipe::Context> context_;
  std::shared_ptr<tensorpipe::Pipe> pipe_;
};

}  // namespace tensorpipe_like::test::wire

#endif  // TESTS_WIRE_TENSORPIPE_END_H_
