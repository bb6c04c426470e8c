#ifndef TESTS_SUPPORT_LOG_BOOK_H_
#define TESTS_SUPPORT_LOG_BOOK_H_

#include <mutex>
#include <string>
#include <string_view>

#include "tensorpipe_like/options.h"
#include "tests/support/watchdog.h"

namespace tensorpipe_like::test {

// Keeps a context's log from stderr. It must outlive the context.
class LogBook {
 public:
  LogSink sink() {
    return [this](const LogRecord& record) {
      const std::lock_guard lock(mutex_);
      text_.append(record.line).append("\n");
    };
  }

  std::string text() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }

  // Lines reach the sink a little after their event.
  void Await(std::string_view words,
             SourceLine where = SourceLine::Here()) const {
    WaitUntil([&] { return text().find(words) != std::string::npos; }, where);
  }

 private:
  mutable std::mutex mutex_;
  std::string text_;
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_LOG_BOOK_H_
