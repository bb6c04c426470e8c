#include "tensorpipe_like/runtime/logger.h"

#include <pthread.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tensorpipe_like/runtime/thread.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::runtime {
namespace {

// By the values of LogLevel.
constexpr std::array kLevelNames = {"debug", "info", "warning", "off"};

// Standard error may be a pipe whose reader has gone, and that must not end the
// program.
void PrintLine(const std::string& name, LogLevel level, std::string_view line) {
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  sigset_t previous;
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &previous);
  const int printed =
      std::fprintf(stderr, "tensorpipe_like [%s] %s: %.*s\n", name.c_str(),
                   kLevelNames[static_cast<size_t>(level)],
                   static_cast<int>(line.size()), line.data());
  if (printed < 0 && errno == EPIPE && sigismember(&previous, SIGPIPE) == 0) {
    const timespec no_wait = {};
    sigtimedwait(&broken_pipe, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace

absl::StatusOr<LogLevel> LogLevelFromEnvironment() {
  const char* value = std::getenv("TPL_LOG_LEVEL");
  if (value == nullptr || *value == '\0') return LogLevel::kWarning;
  for (size_t i = 0; i < kLevelNames.size(); ++i) {
    if (absl::EqualsIgnoreCase(value, kLevelNames[i])) {
      return static_cast<LogLevel>(i);
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "TPL_LOG_LEVEL is ", Quote(value), ": use debug, info, warning or off"));
}

void Logger::Log(LogLevel level, std::string_view line) {
  if (level < level_ || level >= LogLevel::kOff) return;
  if (!sink_) return PrintLine(name_, level, line);
  logging_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  CatchExceptions([&] { sink_(level, line); }).IgnoreError();
  logging_.store({}, std::memory_order_relaxed);
}

}  // namespace tensorpipe_like::runtime
