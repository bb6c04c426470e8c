// An RPC agent that uses TensorPipe's API the way that PyTorch's does.
#ifndef TESTS_COMPAT_RPC_AGENT_H_
#define TESTS_COMPAT_RPC_AGENT_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/compat/harness.h"

namespace compat_test {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  void Run(std::function<void()> task);
  void AwaitIdle();

 private:
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  int unfinished_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

struct RpcBody {
  std::string payload = {};
  std::string pickle = {};
  std::vector<std::string> tensors = {};
};

struct RpcResult {
  tp::Error error = {};
  RpcBody response = {};
};

// It listens on TCP and shared memory. It opens one pipe to each peer that it
// calls, and answers on the pipes that it accepts. Thread-safe.
class RpcAgent {
 public:
  // Runs on the pool, with the caller's name.
  using Handler = std::function<RpcBody(const std::string&, RpcBody)>;

  RpcAgent(const std::string& name, Handler handler);
  ~RpcAgent();

  std::string url() const { return listener_->url("uv"); }
  void AddPeer(const std::string& name, const std::string& url);

  std::future<RpcResult> Call(const std::string& name, RpcBody request);

  // Every call's future is ready when it returns.
  void Shutdown();

  // Failed accepts and pipes that a shutdown at neither end explains.
  int surprises() const { return surprises_; }

 private:
  struct Packet {
    char type = 0;
    uint64_t id = 0;
    RpcBody body = {};
  };
  using OnPacket = std::function<void(const tp::Error&, Packet)>;

  struct Peer {
    std::string url;
    std::shared_ptr<tp::Pipe> pipe;
    std::map<uint64_t, std::promise<RpcResult>> pending;
  };

  void WritePacket(const std::shared_ptr<tp::Pipe>& pipe, Packet packet,
                   std::function<void(const tp::Error&)> done);
  static void ReadPacket(const std::shared_ptr<tp::Pipe>& pipe, OnPacket done);

  void AcceptNext();
  void Respond(const std::shared_ptr<tp::Pipe>& pipe);
  void Settle(Peer& peer, uint64_t id, RpcResult result);
  void FailAll(Peer& peer, const tp::Error& error);
  void NoteError(const tp::Error& error);

  const Handler handler_;

  // Over TensorPipe's cma a peer may still read the buffers of a write that has
  // failed, and deliver what it finds. Only callbacks touch this.
  std::vector<std::shared_ptr<Packet>> failed_writes_;

  ThreadPool pool_{4};
  tp::Context context_;
  std::shared_ptr<tp::Listener> listener_;
  std::mutex mutex_;
  std::map<std::string, Peer> peers_;
  uint64_t next_id_ = 0;
  std::atomic<bool> running_ = true;
  std::atomic<int> surprises_ = 0;
};

}  // namespace compat_test

#endif  // TESTS_COMPAT_RPC_AGENT_H_
