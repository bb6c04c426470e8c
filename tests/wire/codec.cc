#include "tests/wire/codec.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"

namespace tensorpipe_like::test::wire {
namespace {

// A new recording is checked without growth, to show that it omits nothing.
bool GrowthIsAllowed() { return std::getenv("TPL_WIRE_EXACT") == nullptr; }

// Whether a Hello may have this tag although the recording does not.
bool MayBeExtra(uint64_t tag) {
  // The library writes these three even where they have no use.
  if (tag == 1 || tag == 4 || tag == 16) return true;
  constexpr uint64_t kRefusal = 14;
  return tag % 2 == 0 && tag != kRefusal && GrowthIsAllowed();
}

// Its period is a prime, so that a misplaced piece shows.
std::string Ramp(size_t begin, size_t end) {
  std::string bytes(end - begin, '\0');
  for (char& byte : bytes) byte = static_cast<char>(begin++ % 251);
  return bytes;
}

}  // namespace

std::string AsNumber(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) {
    bytes += static_cast<char>(number | 0x80);
  }
  return bytes + static_cast<char>(number);
}

std::string AsBytes(std::string_view bytes) {
  return AsNumber(bytes.size()).append(bytes);
}

std::optional<uint64_t> TakeNumber(std::string_view& in) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const uint64_t byte = static_cast<uint8_t>(in.front());
    in.remove_prefix(1);
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

std::optional<std::string_view> TakeBytes(std::string_view& in) {
  const std::optional<uint64_t> size = TakeNumber(in);
  if (!size.has_value() || *size > in.size()) return std::nullopt;
  const std::string_view bytes = in.substr(0, *size);
  in.remove_prefix(*size);
  return bytes;
}

std::string ShowHex(std::string_view bytes) {
  return absl::BytesToHexString(std::string(bytes.substr(0, 300)));
}

std::string Codec::EncodeWord(const std::string& word) const {
  if (word[0] == '$') return variables_.at(word.substr(1));
  if (word[0] == '\'') return word.substr(1, word.size() - 2);
  if (word[0] == '"') return AsBytes(word.substr(1, word.size() - 2));
  if (const size_t dots = word.find(".."); dots != std::string::npos) {
    return Ramp(std::stoul(word), std::stoul(word.substr(dots + 2)));
  }
  EXPECT_TRUE(word.size() % 2 == 0 &&
              word.find_first_not_of("0123456789abcdef") == std::string::npos)
      << word << " is not hex";
  std::string bytes;
  for (size_t i = 0; i < word.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(word.substr(i, 2), nullptr, 16));
  }
  return bytes;
}

std::string Codec::Encode(Words words) const {
  std::vector<std::string> open(1);
  for (const std::string& word : words) {
    if (word == "[") {
      open.emplace_back();
    } else if (word == "]") {
      open.at(open.size() - 2) += AsBytes(open.back());
      open.pop_back();
    } else {
      open.back() += EncodeWord(word);
    }
  }
  return open.front();
}

uint64_t Codec::NumberOf(const std::string& word) const {
  const std::string bytes = EncodeWord(word);
  std::string_view in = bytes;
  return TakeNumber(in).value_or(0);
}

bool Codec::TakeWord(const std::string& word, std::string_view& in) {
  const size_t mark = word.find('?');
  if (mark == std::string::npos) {
    const std::string expected = EncodeWord(word);
    if (!in.starts_with(expected)) return false;
    in.remove_prefix(expected.size());
    return true;
  }
  std::optional<std::string> value;
  if (word.starts_with("number?")) {
    if (const auto number = TakeNumber(in)) value = AsNumber(*number);
  } else if (word.starts_with("bytes?")) {
    value = TakeBytes(in);
  }
  if (value.has_value()) Set(word.substr(mark + 1), *value);
  return value.has_value();
}

bool Codec::Matches(Words words, std::string_view bytes) {
  std::vector<std::string_view> open = {bytes};
  for (const std::string& word : words) {
    if (word == "[") {
      const std::optional<std::string_view> inner = TakeBytes(open.back());
      if (!inner.has_value()) return false;
      open.push_back(*inner);
    } else if (word == "]") {
      if (!open.back().empty() && !GrowthIsAllowed()) return false;
      open.pop_back();
    } else if (!TakeWord(word, open.back())) {
      return false;
    }
  }
  Set("growth", AsNumber(open.back().size()));
  return open.back().empty() || GrowthIsAllowed();
}

bool Codec::MatchesHello(Words words, std::string_view body) {
  std::vector<Words> missing = SplitHello(words);
  while (!body.empty()) {
    const std::optional<uint64_t> tag = TakeNumber(body);
    const std::optional<std::string_view> value = TakeBytes(body);
    if (!tag.has_value() || !value.has_value()) return false;
    const std::string field = AsNumber(*tag) + AsBytes(*value);
    const auto found =
        std::find_if(missing.begin(), missing.end(),
                     [&](Words each) { return Matches(each, field); });
    if (found != missing.end()) {
      missing.erase(found);
    } else if (!MayBeExtra(*tag)) {
      return false;
    }
  }
  return missing.empty();
}

}  // namespace tensorpipe_like::test::wire
