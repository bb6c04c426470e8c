// Early returns for functions that give an absl::Status or absl::StatusOr.
#ifndef EXAMPLES_COMMON_STATUS_MACROS_H_
#define EXAMPLES_COMMON_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define RETURN_IF_ERROR(expression)                       \
  do {                                                    \
    if (absl::Status error = (expression); !error.ok()) { \
      return error;                                       \
    }                                                     \
  } while (false)

// ASSIGN_OR_RETURN(tpl::Pipe pipe, context.Connect(url));
#define ASSIGN_OR_RETURN(target, ...) \
  ASSIGN_OR_RETURN_VIA(NAME_FOR_LINE(__LINE__), target, __VA_ARGS__)

// A declaration cannot be put in parentheses.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ASSIGN_OR_RETURN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);                    \
  if (!result.ok()) return result.status();       \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define NAME_FOR_LINE(line) NAME_FOR_NUMBER(line)
#define NAME_FOR_NUMBER(number) result_on_line_##number

#endif  // EXAMPLES_COMMON_STATUS_MACROS_H_
