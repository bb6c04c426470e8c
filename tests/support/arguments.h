#ifndef TESTS_SUPPORT_ARGUMENTS_H_
#define TESTS_SUPPORT_ARGUMENTS_H_

#include <string>
#include <vector>

namespace tensorpipe_like::test {

// The words of the command line that GoogleTest left. A peer process has none.
const std::vector<std::string>& Arguments();

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_ARGUMENTS_H_
