// Early returns, for functions that give an absl::Status or absl::StatusOr.
#ifndef TENSORPIPE_LIKE_STATUS_MACROS_H_
#define TENSORPIPE_LIKE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define TPL_RETURN_IF_ERROR(expression)                             \
  do {                                                              \
    if (absl::Status tpl_status = (expression); !tpl_status.ok()) { \
      return tpl_status;                                            \
    }                                                               \
  } while (false)

// `target` may be a declaration, so this is several statements.
#define TPL_ASSIGN_OR_RETURN(target, expression)                        \
  TPL_INTERNAL_ASSIGN(TPL_INTERNAL_JOIN(tpl_result_, __LINE__), target, \
                      expression)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TPL_INTERNAL_ASSIGN(result, target, expression) \
  auto result = (expression);                           \
  if (!result.ok()) return result.status();             \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define TPL_INTERNAL_JOIN(first, second) \
  TPL_INTERNAL_JOIN_EXPANDED(first, second)
#define TPL_INTERNAL_JOIN_EXPANDED(first, second) first##second

#endif  // TENSORPIPE_LIKE_STATUS_MACROS_H_
