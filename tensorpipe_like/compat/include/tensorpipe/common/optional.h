#ifndef TENSORPIPE_COMMON_OPTIONAL_H_
#define TENSORPIPE_COMMON_OPTIONAL_H_

#include <optional>

namespace tensorpipe {

// NOLINTBEGIN(misc-unused-using-decls)
using std::nullopt;
using std::nullopt_t;
using std::optional;
// NOLINTEND(misc-unused-using-decls)

}  // namespace tensorpipe

#endif  // TENSORPIPE_COMMON_OPTIONAL_H_
