#include "tests/compat/echo_process.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>
#include <utility>

namespace compat_test {
namespace {

std::vector<char*> NullTerminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

}  // namespace

EchoProcess::EchoProcess(const Route& route, const std::string& url,
                         std::vector<std::string> variables) {
  std::vector<std::string> words = {"/proc/self/exe", kEchoFlag,
                                    route.transport, route.channel, url};
  for (char** each = environ; *each != nullptr; ++each) {
    variables.emplace_back(*each);
  }
  if (posix_spawn(&pid_, words[0].c_str(), nullptr, nullptr,
                  NullTerminated(words).data(),
                  NullTerminated(variables).data()) != 0) {
    throw std::runtime_error("cannot start the echo process");
  }
}

EchoProcess::~EchoProcess() { Kill(); }

void EchoProcess::Stop() const {
  kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void EchoProcess::Kill() {
  if (pid_ == -1) return;
  kill(pid_, SIGKILL);
  Wait();
}

int EchoProcess::Wait() {
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

int RunEcho(const Route& route, const std::string& url) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Contents contents;
  const auto context = route.NewContext("echo");
  const auto pipe = context->connect(url);
  for (int count = 0;; ++count) {
    const Described described = Await(ReadDescriptor(*pipe));
    if (described.error ||
        Await(Read(*pipe, contents.MakeRoomFor(described.descriptor)))) {
      return count;
    }
    // The peer may close as soon as it has the message.
    if (Await(Write(*pipe, contents.AsMessage()))) return count + 1;
  }
}

}  // namespace compat_test
