#ifndef TENSORPIPE_LIKE_RUNTIME_LOGGER_H_
#define TENSORPIPE_LIKE_RUNTIME_LOGGER_H_

#include <atomic>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "tensorpipe_like/options.h"

namespace tensorpipe_like::runtime {

// The level that TPL_LOG_LEVEL names, or the default.
absl::StatusOr<LogLevel> LogLevelFromEnvironment();

// A context's log.
class Logger {
 public:
  // `options.log_level` is set.
  explicit Logger(const ContextOptions& options)
      : name_(options.name),
        level_(*options.log_level),
        sink_(options.log_sink) {}

  // Needs the context's lock. It neither allocates nor throws.
  void Log(LogLevel level, std::string_view line);

  // Whether this thread is inside the program's sink, and so holds the lock.
  bool InSink() const {
    const std::thread::id logging = logging_.load(std::memory_order_relaxed);
    return logging != std::thread::id() &&
           logging == std::this_thread::get_id();
  }

 private:
  const std::string name_;
  const LogLevel level_;
  const LogSink sink_;
  std::atomic<std::thread::id> logging_;
};

}  // namespace tensorpipe_like::runtime

#endif  // TENSORPIPE_LIKE_RUNTIME_LOGGER_H_
