#ifndef TENSORPIPE_LIKE_COMPAT_PIPE_CORE_H_
#define TENSORPIPE_LIKE_COMPAT_PIPE_CORE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "tensorpipe/core/pipe.h"
#include "tensorpipe_like/compat/context_core.h"
#include "tensorpipe_like/compat/device_rules.h"
#include "tensorpipe_like/pipe.h"

namespace tensorpipe_like::compat {

// The state behind a tensorpipe::Pipe. Each of its calls is a step in one of
// three queues, with at most one native call behind it. A step that is done
// goes to the dispatcher when those before it have.
class PipeCore final : public Member,
                       public std::enable_shared_from_this<PipeCore> {
 public:
  // It needs the context's lock, as do Connect() and Open(). One of those must
  // follow.
  PipeCore(std::shared_ptr<ContextCore> context, std::string remote_name);
  ~PipeCore() override;

  void Connect(const Twin& transport, const std::string& address);
  void Open(Pipe native);

  void Write(const tensorpipe::Message& message,
             tensorpipe::Pipe::write_callback_fn callback);
  void ReadDescriptor(tensorpipe::Pipe::read_descriptor_callback_fn callback);
  void Read(const tensorpipe::Allocation& allocation,
            tensorpipe::Pipe::read_callback_fn callback);
  void Close();
  void CloseLocked() override;

  const std::string& remote_name() const { return remote_name_; }

 private:
  struct Step;
  struct WriteStep;
  struct DescriptorStep;
  struct ReadStep;

  template <typename S>
  using Steps = std::deque<std::unique_ptr<S>>;

  // These need the lock.
  bool TrySendAtOnce();
  void Start(WriteStep& step, const Message& packed);
  void Start(DescriptorStep& step);
  absl::Status Start(ReadStep& step, const tensorpipe::Allocation& allocation);
  void Advance();
  template <typename S>
  void PostTransfers(Steps<S>& steps);
  void PostDescriptors();
  template <typename S>
  void PostFirst(Steps<S>& steps);
  void Fail(const absl::Status& status);
  void FailForMisuse(const absl::Status& misuse);
  void End(tensorpipe::Error error);

  // For native callbacks. It takes the lock, and may destroy the step.
  static void Finish(Step& step, absl::Status status);

  const std::shared_ptr<ContextCore> context_;
  const std::string remote_name_;
  const DeviceRules rules_;

  Operation connecting_;
  std::optional<Pipe> native_;  // While it is open.
  tensorpipe::Error error_;

  Steps<WriteStep> writes_;
  Steps<DescriptorStep> descriptors_;
  Steps<ReadStep> reads_;
  uint32_t messages_written_ = 0;
  uint32_t messages_described_ = 0;

  // For the message that was described last, until read() is called.
  std::unique_ptr<ReadStep> unread_;

  // The last write's message, which is kept for its memory.
  Message packed_;
};

}  // namespace tensorpipe_like::compat

#endif  // TENSORPIPE_LIKE_COMPAT_PIPE_CORE_H_
