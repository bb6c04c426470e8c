// What the snippets of the migration page take for granted.
#ifndef TESTS_DOCS_MIGRATION_PREAMBLE_H_
#define TESTS_DOCS_MIGRATION_PREAMBLE_H_

#include <tensorpipe/tensorpipe.h>

#include <iostream>

#include "tests/docs/guide_preamble.h"

#endif  // TESTS_DOCS_MIGRATION_PREAMBLE_H_
