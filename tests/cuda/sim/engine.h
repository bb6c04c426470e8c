#ifndef TESTS_CUDA_SIM_ENGINE_H_
#define TESTS_CUDA_SIM_ENGINE_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

namespace tensorpipe_like::sim {

struct Queue;

// The place in a queue after its first `count` pieces of work.
struct Position {
  std::shared_ptr<const Queue> queue;
  uint64_t count = 0;

  bool Reached() const;
};

struct Work {
  enum class Kind { kOther, kCopy, kHostFunction };

  Kind kind = Kind::kOther;
  std::function<void()> run = {};  // May be empty. It runs without the lock.
  std::vector<Position> after = {};
  std::chrono::steady_clock::time_point due = {};
};

// The work of one stream.
struct Queue {
  std::deque<Work> work;
  uint64_t submitted = 0;
  uint64_t completed = 0;
  bool drops_work = false;
};

inline Position EndOf(const std::shared_ptr<Queue>& queue) {
  return {queue, queue->submitted};
}

// Runs queues: each in order, late, and interleaved at random. One thread
// stands for all devices. Another runs all host functions, so one that blocks
// stalls its own stream and other host functions, but no other copy.
//
// Every method but Stop() is called with the mutex held.
class Engine {
 public:
  explicit Engine(std::mutex& mutex) : mutex_(mutex) {}

  void Seed(uint64_t seed) { random_.seed(seed); }

  void Submit(const std::shared_ptr<Queue>& queue, Work work);

  // These let go of the mutex while they wait.
  void Await(const Position& position);
  void AwaitHeldCopy();

  void HoldCopies(bool hold);

  bool idle() const { return busy_.empty(); }

  // Ends the threads of an idle engine, for good.
  void Stop();

 private:
  enum class Worker { kDevice, kHost };

  void StartThreads();
  void Serve(Worker worker);
  bool CanStart(const Queue& queue, Worker worker) const;
  void RunFront(const std::shared_ptr<Queue>& queue);
  void WakeWorkers();

  std::mutex& mutex_;
  std::condition_variable_any device_wake_;
  std::condition_variable_any host_wake_;
  std::condition_variable_any progress_;
  std::vector<std::thread> threads_;
  std::vector<std::shared_ptr<Queue>> busy_;
  std::minstd_rand random_;
  bool holds_copies_ = false;
  bool stopping_ = false;
};

}  // namespace tensorpipe_like::sim

#endif  // TESTS_CUDA_SIM_ENGINE_H_
