// Reads a recording. README.md describes the notation.
#ifndef TESTS_WIRE_SCRIPT_H_
#define TESTS_WIRE_SCRIPT_H_

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"

namespace tensorpipe_like::test::wire {

using Words = absl::Span<const std::string>;

struct Step {
  std::string file;
  int line = 0;
  std::string verb;
  std::vector<std::string> words;
};

// What each verb does. It reports through GoogleTest.
using Verbs = std::map<std::string, std::function<void(Words)>>;

// With the steps of the files that it includes.
std::vector<Step> ReadScript(const std::filesystem::path& path);

// The words before and after `|`.
std::pair<Words, Words> SplitAtBar(Words words);

// The fields of a Hello: each is a tag and its value.
std::vector<Words> SplitHello(Words words);

}  // namespace tensorpipe_like::test::wire

#endif  // TESTS_WIRE_SCRIPT_H_
