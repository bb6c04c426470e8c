// A program written for TensorPipe.
#include <tensorpipe/tensorpipe.h>

#include <cstdlib>
#include <future>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

namespace {

namespace tp = tensorpipe;

void Check(const tp::Error& error) {
  if (!error) return;
  std::cerr << error.what() << "\n";
  std::_Exit(1);
}

std::shared_ptr<tp::Pipe> Accept(tp::Listener& listener) {
  auto accepted = std::make_shared<std::promise<std::shared_ptr<tp::Pipe>>>();
  listener.accept(
      [accepted](const tp::Error& error, std::shared_ptr<tp::Pipe> pipe) {
        Check(error);
        accepted->set_value(std::move(pipe));
      });
  return accepted->get_future().get();
}

}  // namespace

int main() {
  tp::Context context;
  context.registerTransport(0, "uv", tp::transport::uv::create());
  context.registerChannel(0, "basic", tp::channel::basic::create());
  const auto listener = context.listen({"uv://127.0.0.1"});
  const auto sender = context.connect(listener->url("uv"));
  const auto receiver = Accept(*listener);

  float weight[] = {1, 2, 3, 4, 5, 6};
  tp::Message message;
  message.metadata = "step 7";
  message.tensors.resize(1);
  message.tensors[0].buffer = tp::CpuBuffer{weight};
  message.tensors[0].length = sizeof(weight);
  message.tensors[0].targetDevice = tp::Device(tp::kCpuDeviceType, 0);
  std::promise<void> written;
  sender->write(std::move(message), [&](const tp::Error& error) {
    Check(error);
    written.set_value();
  });

  float copy[6] = {};
  std::string metadata;
  std::promise<void> read;
  receiver->readDescriptor(
      [&](const tp::Error& error, const tp::Descriptor& descriptor) {
        Check(error);
        metadata = descriptor.metadata;
        tp::Allocation allocation;
        allocation.tensors.push_back({tp::CpuBuffer{copy}});
        receiver->read(std::move(allocation), [&](const tp::Error& read_error) {
          Check(read_error);
          read.set_value();
        });
      });
  written.get_future().wait();
  read.get_future().wait();
  context.join();
  std::cout << metadata << ": " << copy[5] << ", as C++ " << __cplusplus
            << "\n";
  return 0;
}
