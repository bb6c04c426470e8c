// For set-up steps without which a test cannot go on, in functions that return
// a value and so cannot use ASSERT_OK().
#ifndef TESTS_SUPPORT_OR_DIE_H_
#define TESTS_SUPPORT_OR_DIE_H_

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tests/support/watchdog.h"

namespace tensorpipe_like::test {

inline void OrDie(const absl::Status& status,
                  SourceLine where = SourceLine::Here()) {
  if (status.ok()) return;
  std::fflush(stdout);
  std::fprintf(stderr, "%s:%d: Failure\n%s\n", where.file, where.line,
               status.ToString().c_str());
  std::_Exit(EXIT_FAILURE);
}

template <typename T>
T OrDie(absl::StatusOr<T> result, SourceLine where = SourceLine::Here()) {
  OrDie(result.status(), where);
  return *std::move(result);
}

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_OR_DIE_H_
