#include "tests/wire/script.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "gtest/gtest.h"

namespace tensorpipe_like::test::wire {

std::vector<Step> ReadScript(const std::filesystem::path& path) {
  std::ifstream file(path);
  EXPECT_TRUE(file.is_open()) << path;
  std::vector<Step> steps;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    std::istringstream in(line.substr(0, line.find('#')));
    std::string word;
    if (!line.starts_with(' ') && in >> word) {
      if (word == "include" && in >> word) {
        const auto included = ReadScript(path.parent_path() / word);
        steps.insert(steps.end(), included.begin(), included.end());
      } else {
        steps.push_back({path.string(), number, word, {}});
      }
    }
    while (in >> word) steps.at(steps.size() - 1).words.push_back(word);
  }
  return steps;
}

std::pair<Words, Words> SplitAtBar(Words words) {
  const size_t bar = std::find(words.begin(), words.end(), "|") - words.begin();
  return {words.first(bar), words.subspan(std::min(bar + 1, words.size()))};
}

std::vector<Words> SplitHello(Words words) {
  std::vector<Words> fields;
  while (!words.empty()) {
    size_t size = 1;
    int depth = 0;
    do {
      const std::string& word = words.at(size++);
      if (word == "[") ++depth;
      if (word == "]") --depth;
    } while (depth > 0);
    fields.push_back(words.first(size));
    words.remove_prefix(size);
  }
  return fields;
}

}  // namespace tensorpipe_like::test::wire
