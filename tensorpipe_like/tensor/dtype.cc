#include "tensorpipe_like/dtype.h"

#include <array>
#include <ostream>

#include "absl/strings/str_cat.h"

namespace tensorpipe_like {
namespace {

struct CodeName {
  const char* name;
  int implied_bits;  // 0 if the bits are always spelled out.
};

constexpr std::array<CodeName, 18> kCodeNames = {{
    {"int", 0},
    {"uint", 0},
    {"float", 0},
    {"handle", 0},
    {"bfloat", 0},
    {"complex", 0},
    {"bool", 8},
    {"float8_e3m4", 8},
    {"float8_e4m3", 8},
    {"float8_e4m3b11fnuz", 8},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"float8_e8m0fnu", 8},
    {"float6_e2m3fn", 6},
    {"float6_e3m2fn", 6},
    {"float4_e2m1fn", 4},
}};

std::string LaneName(size_t code, int bits) {
  if (code >= kCodeNames.size()) return absl::StrCat("code", code, "_", bits);
  const auto [name, implied_bits] = kCodeNames[code];
  if (implied_bits == 0) return absl::StrCat(name, bits);
  return bits == implied_bits ? name : absl::StrCat(name, "_", bits);
}

}  // namespace

std::string DType::ToString() const {
  const std::string lane = LaneName(static_cast<size_t>(code), bits);
  return lanes == 1 ? lane : absl::StrCat(lane, "x", lanes);
}

std::ostream& operator<<(std::ostream& out, const DType& dtype) {
  return out << dtype.ToString();
}

}  // namespace tensorpipe_like
