#include "examples/opencl_device/event_fence.h"

#include <utility>

namespace opencl {
namespace {

class EventFence final : public tensorpipe_like::Fence {
 public:
  explicit EventFence(Owned<cl_event> event) : event_(std::move(event)) {}

  absl::StatusOr<bool> Reached() override {
    cl_event event = event_.get();
    if (event == nullptr) return true;
    cl_int state = CL_QUEUED;
    TPL_RETURN_IF_ERROR(OPENCL_CALL(clGetEventInfo, event,
                                    CL_EVENT_COMMAND_EXECUTION_STATUS,
                                    sizeof(state), &state, nullptr));
    if (state > CL_COMPLETE) return false;
    TPL_RETURN_IF_ERROR(ToStatus("a queued command", state));
    // This returns at once. Only a wait, and not a query, makes what the
    // commands wrote visible to other queues.
    TPL_RETURN_IF_ERROR(OPENCL_CALL(clWaitForEvents, 1, &event));
    return true;
  }

 private:
  const Owned<cl_event> event_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<tensorpipe_like::Fence>> FenceAfter(
    cl_command_queue queue) {
  if (queue == nullptr) return std::make_shared<EventFence>(nullptr);
  cl_event marker = nullptr;
  TPL_RETURN_IF_ERROR(
      OPENCL_CALL(clEnqueueMarkerWithWaitList, queue, 0, nullptr, &marker));
  auto fence = std::make_shared<EventFence>(Owned<cl_event>(marker));
  // Polling does not flush, so the commands might never start.
  TPL_RETURN_IF_ERROR(OPENCL_CALL(clFlush, queue));
  return fence;
}

}  // namespace opencl
