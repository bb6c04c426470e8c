// Gives any call its blocking and its callback form.
#ifndef TENSORPIPE_LIKE_RUNTIME_ASYNC_H_
#define TENSORPIPE_LIKE_RUNTIME_ASYNC_H_

#include <memory>
#include <utility>

#include "tensorpipe_like/operation.h"
#include "tensorpipe_like/runtime/call.h"
#include "tensorpipe_like/runtime/handles.h"

namespace tensorpipe_like::runtime {

// A call `C` is made from its handle's state and its arguments, and has:
//   using Result;
//   Result TakeResult(absl::Status);  Without the lock, after it completes.
//   bool HoldsUserObjects() const;    Whether TakeResult() has any to give up.

template <typename C, typename State, typename... Arguments>
typename C::Result RunCall(const std::shared_ptr<State>& handle,
                           const Limits& limits, Arguments&&... arguments) {
  if (absl::Status status = CheckHandle(handle); !status.ok()) return status;
  // The handle may be destroyed while this thread is blocked.
  const std::shared_ptr<State> state = handle->shared_from_this();
  C call(*state, std::forward<Arguments>(arguments)...);
  return call.TakeResult(call.Run(limits));
}

template <typename C, typename State>
class AsyncCall final : public C {
 public:
  template <typename... Arguments>
  AsyncCall(std::shared_ptr<State> state, Callback<typename C::Result> callback,
            Arguments&&... arguments)
      : C(*state, std::forward<Arguments>(arguments)...),
        keep_alive_(std::move(state)),
        callback_(std::move(callback)) {}

 private:
  bool HasDelivery() const override {
    return callback_ != nullptr || this->HoldsUserObjects();
  }

  void Deliver() override {
    auto callback = std::exchange(callback_, nullptr);
    typename C::Result result = this->TakeResult(this->status());
    if (callback != nullptr) callback(std::move(result));
  }

  std::shared_ptr<State> keep_alive_;
  Callback<typename C::Result> callback_;
};

template <typename C, typename State, typename... Arguments>
Operation LaunchCall(const std::shared_ptr<State>& state, const Limits& limits,
                     Callback<typename C::Result> callback,
                     Arguments&&... arguments) {
  if (!CheckHandle(state).ok()) return {};
  std::shared_ptr<Call> call = std::make_shared<AsyncCall<C, State>>(
      state, std::move(callback), std::forward<Arguments>(arguments)...);
  Call::Launch(call, limits);
  return Handles::Make<Operation>(std::move(call));
}

}  // namespace tensorpipe_like::runtime

#endif  // TENSORPIPE_LIKE_RUNTIME_ASYNC_H_
