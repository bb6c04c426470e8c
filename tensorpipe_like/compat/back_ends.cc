#include "tensorpipe_like/compat/back_ends.h"

#include <mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensorpipe/channel/cuda_basic/factory.h"
#include "tensorpipe/channel/cuda_gdr/factory.h"
#include "tensorpipe/channel/cuda_ipc/factory.h"
#include "tensorpipe/channel/cuda_xth/factory.h"
#include "tensorpipe/tensorpipe.h"
#include "tensorpipe/transport/listener.h"

namespace tensorpipe_like::compat {
namespace {

class TransportToken final : public tensorpipe::transport::Context,
                             public BackEnd {
 public:
  explicit TransportToken(const Twin& twin) : BackEnd(twin), name_(twin.name) {}

  bool isViable() const override { return viable(); }
  const std::string& domainDescriptor() const override { return name_; }

  std::shared_ptr<tensorpipe::transport::Listener> listen(
      std::string /*address*/) override {
    return std::make_shared<tensorpipe::transport::Listener>();
  }
  std::shared_ptr<tensorpipe::transport::Connection> connect(
      std::string /*address*/) override {
    throw std::runtime_error(
        "a transport works only under a pipe: use Context::connect()");
  }

  void setId(std::string /*id*/) override {}
  void close() override {}
  void join() override {}

 private:
  const std::string name_;
};

class ChannelToken final : public tensorpipe::channel::Context, public BackEnd {
 public:
  using BackEnd::BackEnd;

  bool isViable() const override { return viable(); }

  const std::unordered_map<tensorpipe::Device, std::string>& deviceDescriptors()
      const override {
    if (viable()) std::call_once(listed_, [this] { ListDevices(); });
    return devices_;
  }
  bool canCommunicateWithRemote(const std::string& local,
                                const std::string& remote) const override {
    return local == remote;
  }

  size_t numConnectionsNeeded() const override { return 0; }
  std::shared_ptr<tensorpipe::channel::Channel> createChannel(
      std::vector<std::shared_ptr<tensorpipe::transport::Connection>>,
      tensorpipe::channel::Endpoint) override {
    throw std::runtime_error(
        "a channel works only under a pipe: use Context::registerChannel()");
  }

  void setId(std::string /*id*/) override {}
  void close() override {}
  void join() override {}

 private:
  void ListDevices() const {
    if (twin().routes != kGpuToGpu) {
      devices_[{tensorpipe::kCpuDeviceType, 0}] = twin().name;
    }
    if (twin().routes == kCpuToCpu || CudaOfThisProcess() == nullptr) return;
    const auto gpus = CudaOfThisProcess()->ListDevices();
    for (int i = 0; gpus.ok() && i < std::ssize(*gpus); ++i) {
      devices_[{tensorpipe::kCudaDeviceType, i}] = twin().name;
    }
  }

  mutable std::once_flag listed_;
  mutable std::unordered_map<tensorpipe::Device, std::string> devices_;
};

}  // namespace
}  // namespace tensorpipe_like::compat

namespace tensorpipe {

namespace compat = tensorpipe_like::compat;

namespace transport {

std::shared_ptr<Context> uv::create() {
  return std::make_shared<compat::TransportToken>(compat::kUv);
}
std::shared_ptr<Context> shm::create() {
  return std::make_shared<compat::TransportToken>(compat::kShm);
}
std::shared_ptr<Context> ibv::create() {
  return std::make_shared<compat::TransportToken>(compat::kIbv);
}

}  // namespace transport

namespace channel {

std::shared_ptr<Context> basic::create() {
  return std::make_shared<compat::ChannelToken>(compat::kBasic);
}
std::shared_ptr<Context> cma::create() {
  return std::make_shared<compat::ChannelToken>(compat::kCma);
}
std::shared_ptr<Context> xth::create() {
  return std::make_shared<compat::ChannelToken>(compat::kXth);
}
std::shared_ptr<Context> cuda_ipc::create() {
  return std::make_shared<compat::ChannelToken>(compat::kCudaIpc);
}
std::shared_ptr<Context> cuda_xth::create() {
  return std::make_shared<compat::ChannelToken>(compat::kCudaXth);
}

// NOLINTBEGIN(performance-unnecessary-value-param): TensorPipe's signatures.
std::shared_ptr<Context> mpt::create(
    std::vector<std::shared_ptr<transport::Context>> /*contexts*/,
    std::vector<std::shared_ptr<transport::Listener>> /*listeners*/) {
  return std::make_shared<compat::ChannelToken>(compat::kMpt);
}
std::shared_ptr<Context> cuda_basic::create(
    std::shared_ptr<Context> /*cpu_channel*/) {
  return std::make_shared<compat::ChannelToken>(compat::kCudaBasic);
}
std::shared_ptr<Context> cuda_gdr::create(
    optional<std::vector<std::string>> /*nic_of_each_gpu*/) {
  return std::make_shared<compat::ChannelToken>(compat::kCudaGdr);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace channel
}  // namespace tensorpipe
