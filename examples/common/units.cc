#include "examples/common/units.h"

#include <charconv>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace programs {
namespace {

absl::Status Refuse(const std::string& text, const char* expected) {
  return absl::InvalidArgumentError(
      absl::StrCat(tensorpipe_like::Quote(text), " is not ", expected));
}

// The bytes in a unit, or 0 if there is no such unit.
size_t BytesIn(std::string_view unit) {
  if (unit.empty() || unit == "B") return 1;
  if (unit == "K" || unit == "k" || unit == "KiB") return size_t{1} << 10;
  if (unit == "M" || unit == "MiB") return size_t{1} << 20;
  if (unit == "G" || unit == "GiB") return size_t{1} << 30;
  return 0;
}

// Three significant digits, in the first unit that needs no more.
std::string Scale(double value, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  const int decimals = (value < 9.995 ? 1 : 0) + (value < 99.95 ? 1 : 0);
  return absl::StrFormat("%.*f %s", decimals, value, *unit);
}

}  // namespace

absl::StatusOr<int> ParseCount(const std::string& text) {
  int count = 0;
  if (!absl::SimpleAtoi(text, &count) || count <= 0) {
    return Refuse(text, "a whole number from 1 to 2147483647");
  }
  return count;
}

absl::StatusOr<absl::Duration> ParseSeconds(const std::string& text) {
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !std::isfinite(seconds) ||
      seconds <= 0) {
    return Refuse(text, "a number of seconds above 0, such as 30 or 0.5");
  }
  return absl::Seconds(seconds);
}

absl::StatusOr<size_t> ParseSize(const std::string& text) {
  const char* end = text.data() + text.size();
  size_t number = 0;
  const size_t unit = BytesIn(std::from_chars(text.data(), end, number).ptr);
  if (number == 0 || unit == 0 ||
      number > std::numeric_limits<int64_t>::max() / unit) {
    return Refuse(text, "a size above 0, such as 512, 4K, 16M or 1GiB");
  }
  return number * unit;
}

absl::StatusOr<std::vector<size_t>> ParseSizes(const std::string& text) {
  std::vector<size_t> sizes;
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    TPL_ASSIGN_OR_RETURN(sizes.emplace_back(), ParseSize(std::string(item)));
  }
  return sizes;
}

std::string FormatSize(uint64_t bytes) {
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"B", "KiB", "MiB", "GiB"}) {
    if (value < 1024) return absl::StrFormat("%.4g %s", value, unit);
    value /= 1024;
  }
  return absl::StrFormat("%.4g TiB", value);
}

std::string FormatTime(absl::Duration duration) {
  return Scale(absl::ToDoubleMicroseconds(duration), {"us", "ms", "s"});
}

std::string FormatRate(double bytes_per_second) {
  return Scale(bytes_per_second / 1e3, {"kB/s", "MB/s", "GB/s"});
}

double BytesPerSecond(uint64_t bytes, absl::Duration duration) {
  return static_cast<double>(bytes) / absl::ToDoubleSeconds(duration);
}

}  // namespace programs
