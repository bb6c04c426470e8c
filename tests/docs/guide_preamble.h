// What the guide's snippets take for granted.
#ifndef TESTS_DOCS_GUIDE_PREAMBLE_H_
#define TESTS_DOCS_GUIDE_PREAMBLE_H_

#include <poll.h>

#include <algorithm>

#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/tensorpipe_like.h"

namespace tpl = tensorpipe_like;

#endif  // TESTS_DOCS_GUIDE_PREAMBLE_H_
