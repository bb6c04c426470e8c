#include "tests/compat/harness.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace compat_test {
namespace {

// A second call throws, which fails the test.
template <typename T>
std::shared_ptr<std::promise<T>> NewPromise() {
  return std::make_shared<std::promise<T>>();
}

std::shared_ptr<tp::channel::Context> NewChannel(const std::string& name) {
  if (name == "cma") return tp::channel::cma::create();
  if (name == "xth") return tp::channel::xth::create();
  return tp::channel::basic::create();
}

}  // namespace

void DieOfAHang() {
  std::fputs("A callback did not come.\n", stderr);
  std::abort();
}

testing::AssertionResult Succeeded(const tp::Error& error) {
  if (!error) return testing::AssertionSuccess();
  return testing::AssertionFailure() << error.what();
}

tp::Device Cpu() { return {tp::kCpuDeviceType, 0}; }

bool HasThreadCalled(const std::string& name) {
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    std::string comm;
    std::ifstream(task.path() / "comm") >> comm;
    if (comm == name) return true;
  }
  return false;
}

std::string Pattern(size_t size, size_t seed) {
  std::string bytes(size + sizeof(uint64_t), '\0');
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = (at + (seed << 32) + seed + 1) * 0x9e3779b97f4a7c15;
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

tp::Message Contents::AsMessage(bool with_targets) {
  tp::Message message;
  message.metadata = metadata;
  for (std::string& payload : payloads) {
    message.payloads.push_back({payload.data(), payload.size(), ""});
  }
  for (std::string& data : tensors) {
    tp::Message::Tensor& tensor = message.tensors.emplace_back();
    tensor.buffer = tp::CpuBuffer{data.data()};
    tensor.length = data.size();
    if (with_targets) tensor.targetDevice = Cpu();
  }
  return message;
}

tp::Allocation Contents::MakeRoomFor(const tp::Descriptor& descriptor) {
  metadata = descriptor.metadata;
  payloads.resize(descriptor.payloads.size());
  tensors.resize(descriptor.tensors.size());
  tp::Allocation allocation;
  for (size_t i = 0; i < payloads.size(); ++i) {
    payloads[i].assign(descriptor.payloads[i].length, '?');
    allocation.payloads.push_back({payloads[i].data()});
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i].assign(descriptor.tensors[i].length, '?');
    allocation.tensors.push_back({tp::CpuBuffer{tensors[i].data()}});
  }
  return allocation;
}

bool Contents::operator==(const Contents& other) const {
  return metadata == other.metadata && payloads == other.payloads &&
         tensors == other.tensors;
}

std::ostream& operator<<(std::ostream& out, const Contents& contents) {
  return out << testing::PrintToString(contents.metadata.substr(0, 40))
             << " with " << contents.payloads.size() << " payloads and "
             << contents.tensors.size() << " tensors";
}

std::future<tp::Error> Write(tp::Pipe& pipe, tp::Message message) {
  const auto promise = NewPromise<tp::Error>();
  auto future = promise->get_future();
  pipe.write(std::move(message),
             [promise](const tp::Error& error) { promise->set_value(error); });
  return future;
}

std::future<Described> ReadDescriptor(tp::Pipe& pipe) {
  const auto promise = NewPromise<Described>();
  auto future = promise->get_future();
  pipe.readDescriptor([promise](const tp::Error& error, tp::Descriptor found) {
    promise->set_value({error, std::move(found)});
  });
  return future;
}

std::future<tp::Error> Read(tp::Pipe& pipe, tp::Allocation allocation) {
  const auto promise = NewPromise<tp::Error>();
  auto future = promise->get_future();
  pipe.read(std::move(allocation),
            [promise](const tp::Error& error) { promise->set_value(error); });
  return future;
}

std::future<Accepted> Accept(tp::Listener& listener) {
  const auto promise = NewPromise<Accepted>();
  auto future = promise->get_future();
  listener.accept(
      [promise](const tp::Error& error, std::shared_ptr<tp::Pipe> pipe) {
        promise->set_value({error, std::move(pipe)});
      });
  return future;
}

Contents Receive(tp::Pipe& pipe) {
  Contents contents;
  const Described described = Await(ReadDescriptor(pipe));
  EXPECT_TRUE(Succeeded(described.error));
  if (described.error) return contents;
  EXPECT_TRUE(
      Succeeded(Await(Read(pipe, contents.MakeRoomFor(described.descriptor)))));
  return contents;
}

void ExpectDelivery(tp::Pipe& from, tp::Pipe& to, Contents contents) {
  auto written = Write(from, contents.AsMessage());
  EXPECT_EQ(Receive(to), contents);
  EXPECT_TRUE(Succeeded(Await(std::move(written))));
}

std::shared_ptr<tp::Context> Route::NewContext(const std::string& name) const {
  auto context = std::make_shared<tp::Context>(tp::ContextOptions().name(name));
  context->registerTransport(0, transport,
                             transport == "uv" ? tp::transport::uv::create()
                                               : tp::transport::shm::create());
  context->registerChannel(0, channel, NewChannel(channel));
  return context;
}

std::string Route::url() const {
  return transport == "uv" ? "uv://127.0.0.1" : "shm://";
}

std::ostream& operator<<(std::ostream& out, const Route& route) {
  return out << route.transport << "_" << route.channel;
}

std::vector<Route> AllRoutes() {
  return {{"uv", "basic"},
          {"uv", "xth"},
          {"shm", "basic"},
          {"shm", "cma"},
          {"shm", "xth"}};
}

std::string RouteName(const testing::TestParamInfo<Route>& info) {
  return testing::PrintToString(info.param);
}

testing::AssertionResult IsEndOfPeer(const tp::Error& error,
                                     const std::string& transport) {
  return transport == "uv" ? FailedWith<tp::transport::uv::UVError>(error)
                           : FailedWith<tp::EOFError>(error);
}

Link::Link(const Route& route)
    : Link(route.NewContext(), route.NewContext(), {route.url()},
           route.transport) {}

Link::Link(std::shared_ptr<tp::Context> listening,
           std::shared_ptr<tp::Context> connecting,
           const std::vector<std::string>& urls, const std::string& scheme)
    : server_context(std::move(listening)),
      client_context(std::move(connecting)),
      listener(server_context->listen(urls)),
      client(client_context->connect(listener->url(scheme))),
      server(Await(Accept(*listener)).pipe) {
  ExpectDelivery(*client, *server);
  ExpectDelivery(*server, *client);
}

}  // namespace compat_test
