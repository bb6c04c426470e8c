#include "examples/trainer/job.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {

void Job::End(const absl::Status& reason) {
  const std::lock_guard lock(mutex_);
  EndLocked(reason);
}

void Job::EndLocked(const absl::Status& reason) {
  status_.Update(reason);
  over_.request_stop();
}

absl::Status Job::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Job::Join(const std::string& worker, const std::string& remark) {
  const std::lock_guard lock(mutex_);
  const bool is_new = ++workers_[worker].joins == 1;
  absl::PrintF("%s %s at step %d: %s\n", worker, is_new ? "joined" : "rejoined",
               model_.steps(), remark);
  worker_joined_.notify_all();
}

void Job::Leave(const std::string& worker, const std::string& remark) {
  const std::lock_guard lock(mutex_);
  absl::PrintF("%s left at step %d: %s\n", worker, model_.steps(), remark);
}

absl::StatusOr<Task> Job::Assign() {
  std::unique_lock lock(mutex_);
  worker_joined_.wait(lock, over(),
                      [this] { return std::ssize(workers_) >= plan_.workers; });
  if (over_.stop_requested()) return absl::CancelledError("the job is over");

  absl::StatusOr<Values> parameters = model_.Parameters();
  if (!parameters.ok()) {
    EndLocked(parameters.status());
    return parameters.status();
  }
  // Round and round, so the batch that has been out longest is repeated first.
  int index = next_index_;
  while (!gradients_[index].empty()) index = (index + 1) % plan_.batches;
  next_index_ = (index + 1) % plan_.batches;
  return Task{.step = model_.steps(),
              .index = index,
              .batch = plan_.BatchOf(model_.steps(), index),
              .parameters = *std::move(parameters)};
}

void Job::Submit(const std::string& worker, const Task& task, Values gradient) {
  const std::lock_guard lock(mutex_);
  if (over_.stop_requested()) return;
  if (task.step != model_.steps() || !gradients_[task.index].empty()) {
    ++workers_[worker].late;
    return;
  }
  ++workers_[worker].used;
  gradients_[task.index] = std::move(gradient);
  if (std::ranges::count(gradients_, Values()) > 0) return;

  const absl::Status stepped = TakeStep();
  if (!stepped.ok() || model_.steps() == plan_.steps) EndLocked(stepped);
}

absl::Status Job::TakeStep() {
  TPL_RETURN_IF_ERROR(model_.Step(gradients_));
  gradients_.assign(plan_.batches, Values());
  next_index_ = 0;
  if (model_.steps() % plan_.report_every != 0) return absl::OkStatus();

  TPL_ASSIGN_OR_RETURN(const double loss, model_.ValidationLoss());
  std::string shares;
  for (const auto& [name, record] : workers_) {
    absl::StrAppendFormat(&shares, "  %s %d", name, record.used);
  }
  absl::PrintF("step %5d  loss %.6f%s\n", model_.steps(), loss, shares);
  return absl::OkStatus();
}

absl::Status Job::Summarize() const {
  const std::lock_guard lock(mutex_);
  TPL_RETURN_IF_ERROR(status_);
  TPL_ASSIGN_OR_RETURN(const double loss, model_.ValidationLoss());
  absl::PrintF("trained for %d steps, to a loss of %.9f\n", model_.steps(),
               loss);
  for (const auto& [name, record] : workers_) {
    absl::PrintF("  %s  gradients: %d used, %d late; joins: %d\n", name,
                 record.used, record.late, record.joins);
  }
  return absl::OkStatus();
}

}  // namespace programs
