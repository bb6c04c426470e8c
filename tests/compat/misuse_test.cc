// Misuse throws. TensorPipe may do that on any thread, and cannot go on
// afterwards, so each case has a process of its own.
#include <cstdlib>
#include <exception>
#include <stdexcept>

#include "tests/compat/harness.h"

namespace compat_test {
namespace {

enum ExitCode { kNoException = 1, kRuntimeError, kInvalidArgument };

[[noreturn]] void ExitByException() {
  try {
    throw;
  } catch (const std::invalid_argument&) {
    std::_Exit(kInvalidArgument);
  } catch (const std::runtime_error&) {
    std::_Exit(kRuntimeError);
  }
}

template <typename Misuse>
void Commit(Misuse misuse) {
  std::set_terminate(ExitByException);
  const Link link({"uv", "basic"});
  try {
    misuse(link);
  } catch (...) {
    ExitByException();
  }
  std::_Exit(kNoException);
}

template <typename Misuse>
void ExpectThrown(ExitCode code, Misuse misuse) {
  EXPECT_EXIT(Commit(misuse), testing::ExitedWithCode(code), "");
}

void ReadWithChange(const Link& link, void (*change)(tp::Allocation&)) {
  Contents contents = {"", {"payload"}, {"tensor"}};
  Await(Write(*link.client, contents.AsMessage()));
  tp::Allocation allocation =
      contents.MakeRoomFor(Await(ReadDescriptor(*link.server)).descriptor);
  change(allocation);
  Await(Read(*link.server, allocation));
}

TEST(MisuseDeathTest, ReadWithoutADescriptor) {
  ExpectThrown(kRuntimeError,
               [](const Link& link) { Await(Read(*link.server, {})); });
}

TEST(MisuseDeathTest, TooFewPayloads) {
  ExpectThrown(kRuntimeError, [](const Link& link) {
    ReadWithChange(link, [](tp::Allocation& room) { room.payloads.clear(); });
  });
}

TEST(MisuseDeathTest, TooManyTensors) {
  ExpectThrown(kRuntimeError, [](const Link& link) {
    ReadWithChange(link, [](tp::Allocation& room) { room.tensors.resize(2); });
  });
}

TEST(MisuseDeathTest, NoChannelForTheDevices) {
  ExpectThrown(kRuntimeError, [](const Link& link) {
    Contents contents = {"", {}, {"tensor"}};
    tp::Message message = contents.AsMessage();
    message.tensors[0].targetDevice = tp::Device(tp::kCudaDeviceType, 0);
    Await(Write(*link.client, message));
  });
}

TEST(MisuseDeathTest, ListeningOnAnUnknownScheme) {
  ExpectThrown(kInvalidArgument, [](const Link& link) {
    link.server_context->listen({"tcp://127.0.0.1"});
  });
}

TEST(MisuseDeathTest, ConnectingToAnUnknownScheme) {
  ExpectThrown(kInvalidArgument, [](const Link& link) {
    link.client_context->connect("tcp://" + link.listener->address("uv"));
  });
}

}  // namespace
}  // namespace compat_test
