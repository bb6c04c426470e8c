#include "tests/support/peer_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/errors.h"
#include "tests/support/or_die.h"

namespace tensorpipe_like::test {
namespace {

constexpr const char* kParentVariable = "TPL_TEST_PARENT_PID";
constexpr const char* kSocketVariable = "TPL_TEST_PARENT_SOCKET";
constexpr const char* kFailuresVariable = "TPL_TEST_PARENT_FAILURES";

int NumberInVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? -1 : std::stoi(value);
}

std::vector<std::string> EnvironmentLines(Environment variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string line = *entry;
    const size_t equals = line.find('=');
    // Sharding, repetition and reports are the parent's business.
    if (line.starts_with("GTEST_") || equals == line.npos) continue;
    variables.try_emplace(line.substr(0, equals), line.substr(equals + 1));
  }
  std::vector<std::string> lines;
  lines.reserve(variables.size());
  for (const auto& [name, value] : variables) {
    lines.push_back(absl::StrCat(name, "=", value));
  }
  return lines;
}

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

pid_t Spawn(const char* program, std::vector<std::string> arguments,
            std::vector<std::string> environment,
            const std::vector<int>& inherited_fds) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // Duplicating a descriptor onto itself clears its close-on-exec flag.
  for (const int fd : inherited_fds) {
    posix_spawn_file_actions_adddup2(&actions, fd, fd);
  }
  pid_t pid = -1;
  const int error = posix_spawnp(&pid, program, &actions, nullptr,
                                 NullTerminated(arguments).data(),
                                 NullTerminated(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) OrDie(ErrnoError(error, "starting the peer"));
  return pid;
}

}  // namespace

PeerProcess::PeerProcess(const std::string& test_name,
                         const Environment& environment, UniqueFd socket,
                         const Launcher& launcher)
    : failure_count_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  Environment variables = environment;
  variables[kParentVariable] = absl::StrCat(getpid());
  variables[kSocketVariable] = absl::StrCat(socket.get());
  variables[kFailuresVariable] = absl::StrCat(failure_count_.get());
  std::vector<std::string> arguments = launcher;
  arguments.insert(
      arguments.end(),
      {std::filesystem::read_symlink("/proc/self/exe"),
       "--gtest_filter=" + test_name, "--gtest_also_run_disabled_tests"});
  pid_ = Spawn(launcher.empty() ? "/proc/self/exe" : launcher[0].c_str(),
               std::move(arguments), EnvironmentLines(variables),
               {socket.get(), failure_count_.get()});
  // Where Yama is on, a child needs leave to read its parent's memory.
  prctl(PR_SET_PTRACER, pid_);
}

PeerProcess::~PeerProcess() { Kill(); }

void PeerProcess::Stop() {
  if (!ended_ && kill(pid_, SIGSTOP) == 0) Await(WUNTRACED);
}

void PeerProcess::Continue() {
  // A stray SIGCONT can cancel the stop that LeakSanitizer needs at exit.
  if (std::exchange(stopped_, false)) kill(pid_, SIGCONT);
}

void PeerProcess::Kill() {
  if (ended_) return;
  killed_ = true;
  kill(pid_, SIGKILL);
  Await(0);
}

absl::Status PeerProcess::Join() {
  Continue();
  if (!ended_) Await(0);
  eventfd_t failures = 0;
  if (eventfd_read(failure_count_.get(), &failures) == 0) {
    return absl::InternalError(
        absl::StrCat("assertions failed in the peer: ", failures));
  }
  if (WIFEXITED(wait_status_)) {
    if (WEXITSTATUS(wait_status_) == 0) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat("the peer exited with ", WEXITSTATUS(wait_status_)));
  }
  if (killed_ && WTERMSIG(wait_status_) == SIGKILL) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("the peer died of signal ", WTERMSIG(wait_status_)));
}

void PeerProcess::Await(int options) {
  while (waitpid(pid_, &wait_status_, options) < 0) {
    if (errno != EINTR) OrDie(ErrnoError(errno, "waiting for the peer"));
  }
  stopped_ = WIFSTOPPED(wait_status_);
  ended_ = !stopped_;
}

bool IsPeerProcess() { return std::getenv(kParentVariable) != nullptr; }

void DieWithParent() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const pid_t parent = getppid();  // 0 if it is in another PID namespace.
  if (parent != 0 && parent != NumberInVariable(kParentVariable)) {
    std::_Exit(EXIT_FAILURE);
  }
}

UniqueFd TakeParentSocket() {
  UniqueFd socket(NumberInVariable(kSocketVariable));
  fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
  return socket;
}

void BecomeLocal() { unsetenv(kParentVariable); }

void ReportFailureToParent() {
  eventfd_write(NumberInVariable(kFailuresVariable), 1);
}

}  // namespace tensorpipe_like::test
