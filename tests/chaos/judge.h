#ifndef TESTS_CHAOS_JUDGE_H_
#define TESTS_CHAOS_JUDGE_H_

#include "absl/status/status.h"
#include "tests/chaos/ledger.h"
#include "tests/chaos/plan.h"

namespace tensorpipe_like::chaos {

// OK if what one end's receives reported can be true of the other's sends: no
// failed send is delivered, nothing comes twice or late, and nothing is missing
// that no receive owned up to and no broken pipe excuses.
absl::Status Judge(const LinkPlan& link, const LinkRecord& record,
                   int from_side);

}  // namespace tensorpipe_like::chaos

#endif  // TESTS_CHAOS_JUDGE_H_
