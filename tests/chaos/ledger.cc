#include "tests/chaos/ledger.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "tensorpipe_like/errors.h"
#include "tests/support/or_die.h"

namespace tensorpipe_like::chaos {

Shared<int64_t>& Ledger::tally(std::string_view name) {
  return tallies.at(std::ranges::find(kTallies, name) - kTallies.begin());
}

void Ledger::Fail(const std::string& what) {
  if (failed.get()) return;  // What follows is mostly its consequence.
  std::fprintf(stderr, "Failure: %s\n", what.c_str());
  failed.set(true);
}

UniqueFd NewLedgerFile() {
  UniqueFd file(memfd_create("ledger", MFD_CLOEXEC));
  if (!file.valid() || ftruncate(file.get(), sizeof(Ledger)) != 0) {
    test::OrDie(ErrnoError(errno, "making the ledger"));
  }
  return file;
}

std::shared_ptr<Ledger> MapLedger(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  void* const memory = mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE,
                            MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) test::OrDie(ErrnoError(errno, "mapping " + path));
  return {static_cast<Ledger*>(memory),
          [](Ledger* ledger) { munmap(ledger, sizeof(Ledger)); }};
}

}  // namespace tensorpipe_like::chaos
