#include "tensorpipe_like/protocol/direction.h"

#include <utility>

namespace tensorpipe_like::protocol {

void Direction::StartCopies(Request& request, std::vector<DeviceCopyJob> jobs) {
  // A job that has started must be on record.
  request.copy_jobs.reserve(request.copy_jobs.size() + jobs.size());
  for (DeviceCopyJob& job : jobs) {
    request.copy_jobs.push_back(link_.copier.Submit(
        std::move(job),
        [this, &request](uint64_t id, const absl::Status& status) {
          std::erase(request.copy_jobs, id);
          link_.loop.Guard([&] { OnDeviceDone(request, status); });
        }));
  }
}

void Direction::CallOff(Request& request, const absl::Status& reason) {
  request.outcome.Update(reason);
  request.fence_watch.reset();
  request.fences.clear();
  std::erase_if(request.copy_jobs,
                [this](uint64_t id) { return link_.copier.Recall(id); });
  for (const uint64_t id : request.transfers) lanes_.Cancel(id);
}

bool Direction::AwaitFences(Request& request) {
  if (request.fence_watch != nullptr) return false;
  std::erase_if(request.fences, [](const std::shared_ptr<Fence>& fence) {
    return fence->Reached().value_or(false);
  });
  if (request.fences.empty()) return true;
  request.fence_watch = link_.loop.WhenReached(
      request.fences.back(), [this, &request](const absl::Status& status) {
        request.fence_watch.reset();
        request.fences.pop_back();
        OnDeviceDone(request, status);
      });
  return false;
}

void Direction::OnDeviceDone(Request& request, const absl::Status& status) {
  link_.Wake();
  status.ok() ? Resume(request) : Stop(request, status);
}

}  // namespace tensorpipe_like::protocol
