// Blocking helpers over TensorPipe's API, and nothing but that API.
#ifndef TESTS_COMPAT_HARNESS_H_
#define TESTS_COMPAT_HARNESS_H_

#include <tensorpipe/tensorpipe.h>

#include <chrono>
#include <cstddef>
#include <future>
#include <memory>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

namespace compat_test {

namespace tp = tensorpipe;

// More than any connection buffers, so that its write waits for the reader.
inline constexpr size_t kHugeBytes = size_t{32} << 20;

[[noreturn]] void DieOfAHang();

template <typename T>
T Await(std::future<T> future) {
  if (future.wait_for(std::chrono::minutes(2)) != std::future_status::ready) {
    DieOfAHang();
  }
  return future.get();
}

template <typename T>
bool IsReady(const std::future<T>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

testing::AssertionResult Succeeded(const tp::Error& error);

template <typename Kind>
testing::AssertionResult FailedWith(const tp::Error& error) {
  if (error.isOfType<Kind>()) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "it is " << (error ? error.what() : "a success");
}

tp::Device Cpu();

// In this process.
bool HasThreadCalled(const std::string& name);

// Bytes that differ with the seed and along their length.
std::string Pattern(size_t size, size_t seed);

// A message that owns its data.
struct Contents {
  // Both point into this object.
  tp::Message AsMessage(bool with_targets = true);
  tp::Allocation MakeRoomFor(const tp::Descriptor& descriptor);

  bool operator==(const Contents& other) const;

  std::string metadata = {};
  std::vector<std::string> payloads = {};
  std::vector<std::string> tensors = {};
};
std::ostream& operator<<(std::ostream& out, const Contents& contents);

struct Described {
  tp::Error error;
  tp::Descriptor descriptor;
};

struct Accepted {
  tp::Error error;
  std::shared_ptr<tp::Pipe> pipe;
};

std::future<tp::Error> Write(tp::Pipe& pipe, tp::Message message);
std::future<Described> ReadDescriptor(tp::Pipe& pipe);
std::future<tp::Error> Read(tp::Pipe& pipe, tp::Allocation allocation);
std::future<Accepted> Accept(tp::Listener& listener);

// These two fail the test on an error.
Contents Receive(tp::Pipe& pipe);
void ExpectDelivery(tp::Pipe& from, tp::Pipe& to,
                    Contents contents = {"hello"});

// One transport and one CPU channel, each registered under its usual name.
struct Route {
  std::shared_ptr<tp::Context> NewContext(const std::string& name = "") const;
  std::string url() const;

  std::string transport;
  std::string channel;
};
std::ostream& operator<<(std::ostream& out, const Route& route);

std::vector<Route> AllRoutes();
std::string RouteName(const testing::TestParamInfo<Route>& info);

// Whether it is what `transport` gives when the peer has gone.
testing::AssertionResult IsEndOfPeer(const tp::Error& error,
                                     const std::string& transport);

// Two contexts, and a pipe between them that has carried a message each way.
struct Link {
  explicit Link(const Route& route);
  Link(std::shared_ptr<tp::Context> listening,
       std::shared_ptr<tp::Context> connecting,
       const std::vector<std::string>& urls, const std::string& scheme);

  std::shared_ptr<tp::Context> server_context;
  std::shared_ptr<tp::Context> client_context;
  std::shared_ptr<tp::Listener> listener;
  std::shared_ptr<tp::Pipe> client;
  std::shared_ptr<tp::Pipe> server;
};

}  // namespace compat_test

#endif  // TESTS_COMPAT_HARNESS_H_
