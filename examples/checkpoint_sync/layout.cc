#include "examples/checkpoint_sync/layout.h"

#include <algorithm>
#include <limits>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace programs {
namespace {

using Json = nlohmann::json;
using Code = tpl::DType::Code;

constexpr std::pair<std::string_view, tpl::DType> kDTypes[] = {
    {"BOOL", tpl::kBool},
    {"U8", tpl::kUInt8},
    {"U16", tpl::kUInt16},
    {"U32", tpl::kUInt32},
    {"U64", tpl::kUInt64},
    {"I8", tpl::kInt8},
    {"I16", tpl::kInt16},
    {"I32", tpl::kInt32},
    {"I64", tpl::kInt64},
    {"F4", {Code::kFloat4E2M1Fn, 4}},
    {"F6_E2M3", {Code::kFloat6E2M3Fn, 6}},
    {"F6_E3M2", {Code::kFloat6E3M2Fn, 6}},
    {"F8_E4M3", tpl::kFloat8E4M3Fn},
    {"F8_E4M3FNUZ", {Code::kFloat8E4M3Fnuz, 8}},
    {"F8_E5M2", tpl::kFloat8E5M2},
    {"F8_E5M2FNUZ", {Code::kFloat8E5M2Fnuz, 8}},
    {"F8_E8M0", {Code::kFloat8E8M0Fnu, 8}},
    {"F16", tpl::kFloat16},
    {"BF16", tpl::kBFloat16},
    {"F32", tpl::kFloat32},
    {"F64", tpl::kFloat64},
    {"C64", tpl::kComplex64},
};

template <typename... Args>
absl::Status Damaged(const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::DataLossError(absl::StrFormat(format, args...));
}

// Finds what Json::parse() would throw for, and repeated keys, of which it
// would silently keep the last.
class SyntaxCheck final : public Json::json_sax_t {
 public:
  const absl::Status& status() const { return status_; }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(size_t) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool start_array(size_t) override { return Enter(); }
  bool end_array() override { return Leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) {
      status_ = Damaged("the header has the key %s twice", tpl::Quote(name));
    }
    return status_.ok();
  }

  bool parse_error(size_t, const std::string&,
                   const Json::exception& error) override {
    // Without the "[json.exception...]" before it, and the raw bytes after it.
    std::string reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    reason.erase(0, reason.find("] ") + 2);
    status_ =
        Damaged("the header is not valid JSON: %s", tpl::Printable(reason));
    return false;
  }

 private:
  bool Enter() {
    constexpr size_t kMaxDepth = 64;
    keys_.emplace_back();
    if (keys_.size() > kMaxDepth)
      status_ = Damaged("the header is nested too deeply");
    return status_.ok();
  }

  bool Leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;  // Of each open object or array.
  absl::Status status_;
};

absl::StatusOr<Json> ParseObject(const std::string& header) {
  // The parser would skip the one and stop at the other. The format has
  // neither.
  if (header.starts_with("\xEF\xBB\xBF")) {
    return Damaged("the header is not valid JSON: it has a byte-order mark");
  }
  if (const size_t zero = header.find('\0'); zero != std::string::npos) {
    return Damaged("the header is not valid JSON: its byte %d is zero", zero);
  }
  SyntaxCheck check;
  if (!Json::sax_parse(header, &check)) return check.status();
  Json root = Json::parse(header, nullptr, /*allow_exceptions=*/false);
  if (!root.is_object()) return Damaged("the header is not a JSON object");
  return root;
}

absl::Status CheckMetadata(const Json& metadata) {
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (metadata.is_null() ||
      (metadata.is_object() &&
       std::all_of(metadata.begin(), metadata.end(), is_string))) {
    return absl::OkStatus();
  }
  return Damaged("the header's __metadata__ is not a map of strings");
}

absl::StatusOr<tpl::DType> ParseDType(const Json& entry) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) {
    return Damaged("\"dtype\" is missing, or is not a string");
  }
  const auto& text = field->get_ref<const std::string&>();
  for (const auto& [name, dtype] : kDTypes) {
    if (name == text) return dtype;
  }
  return Damaged("unknown dtype %s", tpl::Quote(text));
}

absl::StatusOr<tpl::Dims> ParseNumbers(const Json& entry, const char* key) {
  const auto field = entry.find(key);
  if (field == entry.end() || !field->is_array()) {
    return Damaged("\"%s\" is missing, or is not a list", key);
  }
  tpl::Dims numbers;
  for (const Json& item : *field) {
    if (!item.is_number_unsigned() ||
        item.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
      return Damaged("\"%s\" must hold whole numbers from 0 to 2^63 - 1", key);
    }
    numbers.push_back(item.get<int64_t>());
  }
  return numbers;
}

absl::Status CheckSize(const TensorEntry& tensor) {
  const absl::StatusOr<size_t> size = tpl::ByteSize(tensor.dtype, tensor.shape);
  if (!size.ok()) return Damaged("%s", size.status().message());
  const std::string type = tpl::ShapeToString(tensor.dtype, tensor.shape);
  int64_t odd_bits = tensor.dtype.bits % 8;
  for (const int64_t extent : tensor.shape)
    odd_bits = odd_bits * (extent % 8) % 8;
  if (odd_bits != 0) return Damaged("%s does not fill whole bytes", type);
  if (*size != tensor.end - tensor.begin) {
    return Damaged("%s takes %d bytes, but its data_offsets span %d", type,
                   *size, tensor.end - tensor.begin);
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorEntry> ParseEntry(const std::string& name,
                                       const Json& entry) {
  if (!entry.is_object()) return Damaged("its entry is not a JSON object");
  TensorEntry tensor;
  tensor.name = name;
  TPL_ASSIGN_OR_RETURN(tensor.dtype, ParseDType(entry));
  TPL_ASSIGN_OR_RETURN(tensor.shape, ParseNumbers(entry, "shape"));
  TPL_ASSIGN_OR_RETURN(const tpl::Dims offsets,
                       ParseNumbers(entry, "data_offsets"));
  if (offsets.size() != 2)
    return Damaged("\"data_offsets\" must hold 2 numbers");
  tensor.begin = offsets[0];
  tensor.end = offsets[1];
  if (tensor.end < tensor.begin) {
    return Damaged("its data_offsets [%d, %d] end before they begin",
                   tensor.begin, tensor.end);
  }
  TPL_RETURN_IF_ERROR(CheckSize(tensor));
  return tensor;
}

absl::Status CheckContiguous(const std::vector<TensorEntry>& tensors) {
  uint64_t position = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorEntry& tensor = tensors[i];
    if (tensor.begin < position) {
      return Damaged("tensors %s and %s overlap at data offset %d",
                     tpl::Quote(tensors[i - 1].name), tpl::Quote(tensor.name),
                     tensor.begin);
    }
    if (tensor.begin > position) {
      return Damaged("there is a hole of %d bytes before tensor %s",
                     tensor.begin - position, tpl::Quote(tensor.name));
    }
    position = tensor.end;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Layout> Layout::Parse(const std::string& header) {
  TPL_ASSIGN_OR_RETURN(const Json root, ParseObject(header));
  Layout layout;
  for (const auto& [name, entry] : root.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") {
      TPL_RETURN_IF_ERROR(CheckMetadata(entry));
      continue;
    }
    absl::StatusOr<TensorEntry> tensor = ParseEntry(name, entry);
    if (!tensor.ok())
      return tpl::Annotate(tensor.status(), "tensor " + tpl::Quote(name));
    layout.tensors.push_back(*std::move(tensor));
  }
  // The name orders empty tensors that share an offset, alike at both ends.
  std::sort(layout.tensors.begin(), layout.tensors.end(),
            [](const TensorEntry& a, const TensorEntry& b) {
              return std::tie(a.begin, a.end, a.name) <
                     std::tie(b.begin, b.end, b.name);
            });
  TPL_RETURN_IF_ERROR(CheckContiguous(layout.tensors));
  return layout;
}

uint64_t DecodeLength(const std::string& bytes) {
  uint64_t length = 0;
  for (size_t i = 0; i < kLengthBytes; ++i) {
    length |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  }
  return length;
}

std::string EncodeLength(uint64_t length) {
  std::string bytes;
  for (size_t i = 0; i < kLengthBytes; ++i) {
    bytes += static_cast<char>(length >> (8 * i));
  }
  return bytes;
}

}  // namespace programs
