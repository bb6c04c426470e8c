// This program replaces operator new with one that fails on demand, on the
// library's threads and inside InLibrary().
#ifndef TESTS_MEMORY_FAILING_NEW_H_
#define TESTS_MEMORY_FAILING_NEW_H_

#include <cstdint>

namespace tensorpipe_like::test {

enum class Shortage { kOnce, kForGood };

// Lets `allowed` allocations pass, and fails the next one or all the rest. Make
// it on the test's thread, one at a time.
class FailingNew {
 public:
  FailingNew(int64_t allowed, Shortage shortage);
  ~FailingNew();

  static bool HasFailed();

  // Nothing fails or is counted meanwhile.
  struct Pause {
    Pause();
    ~Pause();
  };

  struct LibraryScope {
    LibraryScope();
    ~LibraryScope();
  };
};

// `call` itself must allocate nothing.
template <typename Call>
auto InLibrary(Call call) {
  const FailingNew::LibraryScope scope;
  return call();
}

}  // namespace tensorpipe_like::test

#endif  // TESTS_MEMORY_FAILING_NEW_H_
