#include "tests/compat/rpc_agent.h"

#include <utility>

namespace compat_test {
namespace {

constexpr char kRequest = 'q';
constexpr char kResponse = 'r';

std::shared_ptr<tp::channel::Context> NewMultiplexedUv() {
  std::vector<std::shared_ptr<tp::transport::Context>> contexts;
  std::vector<std::shared_ptr<tp::transport::Listener>> listeners;
  for (int lane = 0; lane < 2; ++lane) {
    contexts.push_back(tp::transport::uv::create());
    listeners.push_back(contexts.back()->listen("127.0.0.1"));
  }
  return tp::channel::mpt::create(std::move(contexts), std::move(listeners));
}

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  for (std::thread& thread : threads_) thread = std::thread([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::Run(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  ++unfinished_;
  changed_.notify_all();
}

void ThreadPool::AwaitIdle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return unfinished_ == 0; });
}

void ThreadPool::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    if (--unfinished_ == 0) changed_.notify_all();
  }
}

RpcAgent::RpcAgent(const std::string& name, Handler handler)
    : handler_(std::move(handler)), context_(tp::ContextOptions().name(name)) {
  std::vector<std::string> urls;
  const auto add_transport = [&](int64_t priority, const std::string& scheme,
                                 const auto& transport, const char* address) {
    if (!transport->isViable()) return;
    context_.registerTransport(priority, scheme, transport);
    urls.push_back(scheme + "://" + address);
  };
  add_transport(200, "shm", tp::transport::shm::create(), "");
  add_transport(0, "uv", tp::transport::uv::create(), "127.0.0.1");
  context_.registerChannel(1200, "cma", tp::channel::cma::create());
  context_.registerChannel(1100, "mpt_uv", NewMultiplexedUv());
  context_.registerChannel(1000, "basic", tp::channel::basic::create());
  listener_ = context_.listen(urls);
  AcceptNext();
}

RpcAgent::~RpcAgent() { Shutdown(); }

void RpcAgent::AddPeer(const std::string& name, const std::string& url) {
  const std::lock_guard lock(mutex_);
  peers_[name].url = url;
}

std::future<RpcResult> RpcAgent::Call(const std::string& name,
                                      RpcBody request) {
  std::unique_lock lock(mutex_);
  Peer& peer = peers_.at(name);
  if (peer.pipe == nullptr) {
    peer.pipe = context_.connect(peer.url, tp::PipeOptions().remoteName(name));
  }
  const uint64_t id = next_id_++;
  std::future<RpcResult> future = peer.pending[id].get_future();
  lock.unlock();

  const auto on_response = [this, &peer](const tp::Error& error,
                                         Packet packet) {
    if (error) return FailAll(peer, error);
    EXPECT_EQ(packet.type, kResponse);
    Settle(peer, packet.id, {{}, std::move(packet.body)});
  };
  WritePacket(peer.pipe, {kRequest, id, std::move(request)},
              [this, &peer, on_response](const tp::Error& error) {
                error ? FailAll(peer, error)
                      : ReadPacket(peer.pipe, on_response);
              });
  return future;
}

void RpcAgent::Shutdown() {
  running_ = false;
  context_.join();
  pool_.AwaitIdle();
}

void RpcAgent::WritePacket(const std::shared_ptr<tp::Pipe>& pipe, Packet packet,
                           std::function<void(const tp::Error&)> done) {
  const auto held = std::make_shared<Packet>(std::move(packet));
  RpcBody& body = held->body;
  tp::Message message;
  message.payloads = {{&held->type, sizeof held->type, ""},
                      {&held->id, sizeof held->id, ""},
                      {body.payload.data(), body.payload.size(), ""},
                      {body.pickle.data(), body.pickle.size(), ""}};
  for (std::string& tensor : body.tensors) {
    message.tensors.push_back(
        {tp::CpuBuffer{tensor.data()}, tensor.size(), Cpu(), ""});
  }
  pipe->write(std::move(message), [this, held, pipe, done = std::move(done)](
                                      const tp::Error& error) {
    if (error) failed_writes_.push_back(held);
    done(error);
  });
}

void RpcAgent::ReadPacket(const std::shared_ptr<tp::Pipe>& pipe,
                          OnPacket done) {
  pipe->readDescriptor([pipe, done = std::move(done)](
                           const tp::Error& error,
                           const tp::Descriptor& descriptor) {
    if (error) return done(error, {});
    const auto packet = std::make_shared<Packet>();
    RpcBody& body = packet->body;
    body.payload.resize(descriptor.payloads.at(2).length);
    body.pickle.resize(descriptor.payloads.at(3).length);
    body.tensors.resize(descriptor.tensors.size());
    tp::Allocation allocation;
    allocation.payloads = {{&packet->type},
                           {&packet->id},
                           {body.payload.data()},
                           {body.pickle.data()}};
    for (size_t i = 0; i < body.tensors.size(); ++i) {
      EXPECT_TRUE(descriptor.tensors[i].targetDevice.value() == Cpu());
      body.tensors[i].resize(descriptor.tensors[i].length);
      allocation.tensors.push_back({tp::CpuBuffer{body.tensors[i].data()}});
    }
    pipe->read(std::move(allocation), [packet, done](const tp::Error& failure) {
      done(failure, std::move(*packet));
    });
  });
}

void RpcAgent::AcceptNext() {
  listener_->accept(
      [this](const tp::Error& error, const std::shared_ptr<tp::Pipe>& pipe) {
        if (error) return NoteError(error);
        AcceptNext();
        Respond(pipe);
      });
}

// Only its callbacks keep the pipe alive.
void RpcAgent::Respond(const std::shared_ptr<tp::Pipe>& pipe) {
  ReadPacket(pipe, [this, pipe](const tp::Error& error, Packet request) {
    if (error) return NoteError(error);
    EXPECT_EQ(request.type, kRequest);
    Respond(pipe);
    pool_.Run([this, pipe, request = std::move(request)]() mutable {
      RpcBody body = handler_(pipe->getRemoteName(), std::move(request.body));
      WritePacket(pipe, {kResponse, request.id, std::move(body)},
                  [this](const tp::Error& failure) { NoteError(failure); });
    });
  });
}

void RpcAgent::Settle(Peer& peer, uint64_t id, RpcResult result) {
  const std::lock_guard lock(mutex_);
  auto call = peer.pending.extract(id);
  if (!call.empty()) call.mapped().set_value(std::move(result));
}

void RpcAgent::FailAll(Peer& peer, const tp::Error& error) {
  NoteError(error);
  const std::lock_guard lock(mutex_);
  for (auto& [id, promise] : peer.pending) promise.set_value({error});
  peer.pending.clear();
}

void RpcAgent::NoteError(const tp::Error& error) {
  const bool closed_here = error.isOfType<tp::PipeClosedError>() ||
                           error.isOfType<tp::ListenerClosedError>();
  if (error && !(closed_here ? !running_ : error.isOfType<tp::EOFError>())) {
    ++surprises_;
  }
}

}  // namespace compat_test
