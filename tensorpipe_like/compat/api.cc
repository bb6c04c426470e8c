// TensorPipe's three handles. Each passes its calls to its core.
#include <stdexcept>
#include <utility>

#include "tensorpipe/core/context.h"
#include "tensorpipe/core/listener.h"
#include "tensorpipe/core/pipe.h"
#include "tensorpipe_like/compat/addresses.h"
#include "tensorpipe_like/compat/context_core.h"
#include "tensorpipe_like/compat/listener_core.h"
#include "tensorpipe_like/compat/pipe_core.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe {

namespace compat = tensorpipe_like::compat;

// NOLINTBEGIN(performance-unnecessary-value-param): TensorPipe's signatures.

Context::Context(ContextOptions options)
    : core_(std::make_shared<compat::ContextCore>(options.name_)) {}

Context::~Context() { join(); }

void Context::registerTransport(int64_t priority, std::string name,
                                std::shared_ptr<transport::Context> transport) {
  core_->dispatcher().Do([&] {
    core_->registrations().Add(priority, std::move(name), transport.get());
  });
}

void Context::registerChannel(int64_t priority, std::string name,
                              std::shared_ptr<channel::Context> channel) {
  core_->dispatcher().Do([&] {
    core_->registrations().Add(priority, std::move(name), channel.get());
  });
}

std::shared_ptr<Listener> Context::listen(
    const std::vector<std::string>& urls) {
  return std::make_shared<Listener>(
      std::make_shared<compat::ListenerCore>(core_, urls));
}

std::shared_ptr<Pipe> Context::connect(const std::string& url,
                                       PipeOptions options) {
  const compat::SplitUrl parts = compat::Split(url);
  std::shared_ptr<Pipe> pipe;
  core_->dispatcher().Do([&] {
    const compat::Twin& transport =
        *core_->registrations().TransportNamed(parts.scheme).twin;
    const auto core = std::make_shared<compat::PipeCore>(
        core_, std::move(options.remote_name_));
    pipe = std::make_shared<Pipe>(core);
    core->Connect(transport, parts.address);
  });
  return pipe;
}

void Context::close() { core_->Close(); }

// A callback may destroy this handle meanwhile.
void Context::join() { std::shared_ptr(core_)->Join(); }

Listener::Listener(std::shared_ptr<compat::ListenerCore> core)
    : core_(std::move(core)) {}

Listener::~Listener() { close(); }

void Listener::accept(accept_callback_fn callback) {
  core_->Accept(std::move(callback));
}

const std::map<std::string, std::string>& Listener::addresses() const {
  return core_->addresses();
}

const std::string& Listener::address(const std::string& transport) const {
  const auto found = addresses().find(transport);
  if (found != addresses().end()) return found->second;
  throw std::runtime_error("the listener has no address for " +
                           tensorpipe_like::Quote(transport));
}

std::string Listener::url(const std::string& transport) const {
  return transport + "://" + address(transport);
}

void Listener::close() { core_->Close(); }

Pipe::Pipe(std::shared_ptr<compat::PipeCore> core) : core_(std::move(core)) {}

Pipe::~Pipe() { close(); }

void Pipe::write(Message message, write_callback_fn callback) {
  core_->Write(message, std::move(callback));
}

void Pipe::readDescriptor(read_descriptor_callback_fn callback) {
  core_->ReadDescriptor(std::move(callback));
}

void Pipe::read(Allocation allocation, read_callback_fn callback) {
  core_->Read(allocation, std::move(callback));
}

const std::string& Pipe::getRemoteName() { return core_->remote_name(); }

void Pipe::close() { core_->Close(); }

// NOLINTEND(performance-unnecessary-value-param)

}  // namespace tensorpipe
