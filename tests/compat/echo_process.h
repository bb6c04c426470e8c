#ifndef TESTS_COMPAT_ECHO_PROCESS_H_
#define TESTS_COMPAT_ECHO_PROCESS_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "tests/compat/harness.h"

namespace compat_test {

// Another process, which connects to `url` and sends each message back until
// the pipe fails. Destroying this kills it.
class EchoProcess {
 public:
  // `variables`, as NAME=VALUE, go before this process's environment.
  EchoProcess(const Route& route, const std::string& url,
              std::vector<std::string> variables = {});
  EchoProcess(const EchoProcess&) = delete;
  EchoProcess& operator=(const EchoProcess&) = delete;
  ~EchoProcess();

  // Each returns when it has taken effect.
  void Stop() const;
  void Kill();

  // How many messages it has sent back, or -1 if it did not exit.
  int Wait();

 private:
  pid_t pid_ = -1;
};

// The other process is this program with these arguments.
inline constexpr char kEchoFlag[] = "--echo";
int RunEcho(const Route& route, const std::string& url);

}  // namespace compat_test

#endif  // TESTS_COMPAT_ECHO_PROCESS_H_
