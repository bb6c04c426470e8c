#ifndef EXAMPLES_TRAINER_JOB_H_
#define EXAMPLES_TRAINER_JOB_H_

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "examples/trainer/model.h"
#include "examples/trainer/network.h"
#include "examples/trainer/plan.h"

namespace programs {

// One batch for a worker.
struct Task {
  int step;
  int index;      // Of the batch, within its step.
  int64_t batch;  // Its number, for TrainingBatch().
  Values parameters;
};

// Shares each step's batches out, takes the step when all their gradients are
// in, and prints its progress. A worker that finds no new batch gets one that
// another is still working on, and the first answer counts. So nobody waits for
// a slow or dead worker, and the result is exactly that of a single process.
//
// Thread-safe. Its lock is never held while a pipe is waited for, which is why
// no worker can hold up another.
class Job {
 public:
  Job(const Plan& plan, Model model)
      : plan_(plan), model_(std::move(model)), gradients_(plan.batches) {}

  // Triggered after the last step, by End(), or by an error of the model.
  std::stop_token over() const { return over_.get_token(); }

  // Ends it early. An error is kept for status().
  void End(const absl::Status& reason);
  absl::Status status() const;

  // Workers are told apart by name. `remark` is printed with the event.
  void Join(const std::string& worker, const std::string& remark);
  void Leave(const std::string& worker, const std::string& remark);

  // Waits until the planned workers have joined. kCancelled if the job is over.
  absl::StatusOr<Task> Assign();

  void Submit(const std::string& worker, const Task& task, Values gradient);

  // Prints the result, or gives the error that ended the job.
  absl::Status Summarize() const;

 private:
  struct Record {
    int joins = 0;
    int64_t used = 0;  // Gradients.
    int64_t late = 0;
  };

  // These need the lock.
  void EndLocked(const absl::Status& reason);
  absl::Status TakeStep();

  const Plan plan_;
  std::stop_source over_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable_any worker_joined_;
  Model model_;
  absl::Status status_;
  std::map<std::string, Record> workers_;
  std::vector<Values> gradients_;  // This step's. Empty ones are still to come.
  int next_index_ = 0;
};

}  // namespace programs

#endif  // EXAMPLES_TRAINER_JOB_H_
