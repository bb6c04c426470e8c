#ifndef TESTS_SUPPORT_VARIABLE_H_
#define TESTS_SUPPORT_VARIABLE_H_

#include <cstdlib>
#include <optional>
#include <string>

namespace tensorpipe_like::test {

// Sets an environment variable for a scope. Make it before any context.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() {
    before_.has_value() ? setenv(name_, before_->c_str(), 1) : unsetenv(name_);
  }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

#ifdef TPL_TEST_HAVE_UCX
inline constexpr bool kHaveUcx = true;
#else
inline constexpr bool kHaveUcx = false;
#endif

// Turns UCX on, with its TCP transport on loopback alone. That is not RDMA.
struct UcxOverLoopback {
  const ScopedVariable use{"TPL_UCX", "on"};
  const ScopedVariable transports{"UCX_TLS", "tcp"};
  const ScopedVariable devices{"UCX_NET_DEVICES", "lo"};
};

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_VARIABLE_H_
