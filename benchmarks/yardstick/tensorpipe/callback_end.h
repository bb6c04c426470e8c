#ifndef BENCHMARKS_YARDSTICK_TENSORPIPE_CALLBACK_END_H_
#define BENCHMARKS_YARDSTICK_TENSORPIPE_CALLBACK_END_H_

#include <tensorpipe/tensorpipe.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <memory>

#include "absl/status/status.h"
#include "benchmarks/yardstick/workload.h"

namespace programs {

// One end of a workload, driven from a pipe's callbacks, which is TensorPipe's
// fastest use. It runs once, and must outlive the join of the pipe's context.
class CallbackEnd {
 public:
  explicit CallbackEnd(const WorkloadSpec& spec) : workload_(spec) {}

  // Prints the figure.
  absl::Status Measure(std::shared_ptr<tensorpipe::Pipe> pipe);
  absl::Status Serve(std::shared_ptr<tensorpipe::Pipe> pipe);

 private:
  using Then = std::function<void()>;  // May be null.

  void Request();
  void AwaitRequest();
  void Write(const Workload::Buffers& tensors, Then then);
  void Read(size_t message_count, const Then& then);
  void ReadInto(const Workload::Buffers& tensors, size_t tensor_count,
                const Then& then);

  // Each finishes with the error, if there is one.
  bool Failed(const absl::Status& status);
  bool Failed(const tensorpipe::Error& error);

  // Only the first result counts.
  void Finish(const absl::Status& result);

  Workload workload_;
  std::shared_ptr<tensorpipe::Pipe> pipe_;
  int round_ = 0;
  std::atomic<bool> finished_ = false;
  std::promise<absl::Status> result_;
  std::future<absl::Status> awaited_result_ = result_.get_future();
};

}  // namespace programs

#endif  // BENCHMARKS_YARDSTICK_TENSORPIPE_CALLBACK_END_H_
