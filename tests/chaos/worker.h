#ifndef TESTS_CHAOS_WORKER_H_
#define TESTS_CHAOS_WORKER_H_

#include <string>

#include "tests/chaos/ledger.h"
#include "tests/chaos/plan.h"
#include "tests/support/two_sides.h"

namespace tensorpipe_like::chaos {

// The director's side of what RunWorker() expects.
void BriefWorker(test::Side& worker, const Settings& settings, int index,
                 const std::string& ledger_path);

// A worker process. For each round it hears the number, and then meets the
// director at three barriers: when it listens, to start, and when it is done.
// An empty note in place of a number ends it.
void RunWorker(test::Side& director);

// Whether the round has come as far as its fault waits for.
bool FaultIsDue(const RoundPlan& plan, const Ledger& ledger);

}  // namespace tensorpipe_like::chaos

#endif  // TESTS_CHAOS_WORKER_H_
