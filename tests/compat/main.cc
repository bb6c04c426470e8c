#include <csignal>
#include <string_view>

#include "gtest/gtest.h"
#include "tests/compat/echo_process.h"

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // TensorPipe leaves that to the program.
  if (argc == 5 && argv[1] == std::string_view(compat_test::kEchoFlag)) {
    return compat_test::RunEcho({argv[2], argv[3]}, argv[4]);
  }
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
