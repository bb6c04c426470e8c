#include "tensorpipe_like/compat/addresses.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"

namespace tensorpipe_like::compat {
namespace {

constexpr std::string_view kSchemeEnd = "://";

// The native transport has less room for a name than TensorPipe has.
constexpr size_t kLongestPlainShmName = 80;

std::string WithPort(const std::string& address) {
  const auto colons = std::count(address.begin(), address.end(), ':');
  if (colons == 0 || address.ends_with(']')) return address + ":0";
  if (colons > 1 && !address.starts_with('[')) return "[" + address + "]:0";
  return address;
}

// FNV-1a, which is the same in every process.
uint64_t StableHash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) {
    hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  }
  return hash;
}

// The native transport would take a name that starts with a slash for a file.
std::string NativeShmName(const std::string& name) {
  if (name.size() <= kLongestPlainShmName && !name.starts_with('/'))
    return name;
  return absl::StrCat("#", absl::Hex(StableHash(name)));
}

}  // namespace

SplitUrl Split(std::string_view url) {
  const size_t end = url.find(kSchemeEnd);
  if (end == std::string_view::npos) return {std::string(url), ""};
  return {std::string(url.substr(0, end)),
          std::string(url.substr(end + kSchemeEnd.size()))};
}

std::string NativeUrl(const Twin& transport, const std::string& address) {
  return std::string(transport.native_name)
      .append(kSchemeEnd)
      .append(&transport == &kShm ? NativeShmName(address) : WithPort(address));
}

std::string TakenAddress(const Twin& transport, const std::string& address,
                         std::string_view native_url) {
  if (&transport == &kShm && !address.empty()) return address;
  std::string taken = Split(native_url).address;
  // The native URL has one of the host's addresses in place of these.
  for (const std::string_view any : {"0.0.0.0:", "[::]:"}) {
    if (&transport != &kShm && WithPort(address).starts_with(any)) {
      taken.replace(0, taken.rfind(':') + 1, any);
    }
  }
  return taken;
}

}  // namespace tensorpipe_like::compat
