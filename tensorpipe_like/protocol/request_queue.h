#ifndef TENSORPIPE_LIKE_PROTOCOL_REQUEST_QUEUE_H_
#define TENSORPIPE_LIKE_PROTOCOL_REQUEST_QUEUE_H_

#include <cstddef>
#include <utility>

#include "tensorpipe_like/protocol/intrusive_list.h"
#include "tensorpipe_like/protocol/request.h"

namespace tensorpipe_like::protocol {

// Requests of one kind, which begin and complete in order however they finish.
template <typename R>
class RequestQueue {
 public:
  bool empty() const { return list_.empty(); }
  size_t size() const { return list_.size(); }
  R* front() const { return static_cast<R*>(list_.front()); }

  void Push(R& request) {
    list_.PushBack(request);
    if (next_ == nullptr) next_ = &request;
  }

  // The first request that has neither begun nor failed, if any.
  R* next() {
    while (next_ != nullptr && (next_->finished || next_->failed())) {
      next_ = next_->next;
    }
    return static_cast<R*>(next_);
  }
  void BeginNext() { next_ = next_->next; }

  // Completes the request when its turn comes. Do not use it afterwards.
  void Finish(R& request) {
    request.finished = true;
    if (request.out_of_turn) Complete(request);
    while (!empty() && list_.front()->finished) Complete(*list_.front());
  }

  // `visit` may finish the request that it is given. Going backwards makes that
  // safe, since only that one and those behind it can then complete.
  template <typename Visit>
  void ForEachUnfinished(Visit visit) {
    for (Request* request = list_.back(); request != nullptr;) {
      Request* const current = std::exchange(request, request->previous);
      if (!current->finished) visit(*static_cast<R*>(current));
    }
  }

 private:
  void Complete(Request& request) {
    if (next_ == &request) next_ = request.next;
    list_.Remove(request);
    request.completion.Complete(std::move(request.outcome));
  }

  IntrusiveList<Request> list_;
  Request* next_ = nullptr;
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_REQUEST_QUEUE_H_
