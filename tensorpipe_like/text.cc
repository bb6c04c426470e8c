#include "tensorpipe_like/text.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "tensorpipe_like/cause.h"

namespace tensorpipe_like {
namespace {

absl::StatusCode CodeOfErrno(int error_number) {
  switch (error_number) {
    case EADDRINUSE:
      return absl::StatusCode::kAlreadyExists;
    case EACCES:
    case EPERM:
      return absl::StatusCode::kPermissionDenied;
    case EMFILE:
    case ENFILE:
    case ENOBUFS:
    case ENOMEM:
    case ENOSPC:
      return absl::StatusCode::kResourceExhausted;
    default:
      return absl::StatusCode::kUnavailable;
  }
}

}  // namespace

std::string Printable(std::string_view text) {
  constexpr size_t kMaxLength = 1024;
  std::string printable;
  for (const char c : text.substr(0, kMaxLength)) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppend(&printable, "\\x", absl::Hex(c, absl::kZeroPad2));
    } else {
      printable += c;
    }
  }
  if (text.size() > kMaxLength) printable += "...";
  return printable;
}

std::string Quote(std::string_view text) {
  return absl::StrCat("\"", Printable(text), "\"");
}

bool IsIdentifier(std::string_view text) {
  return !text.empty() && absl::ascii_islower(text.front()) &&
         std::all_of(text.begin(), text.end(), [](char c) {
           return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
         });
}

absl::StatusOr<std::string> RandomToken() {
  std::array<uint64_t, 2> bits;
  if (getentropy(bits.data(), sizeof bits) != 0) {
    return ErrnoError(errno, "getentropy");
  }
  return absl::StrCat(absl::Hex(bits[0], absl::kZeroPad16),
                      absl::Hex(bits[1], absl::kZeroPad16));
}

std::string MessageOf(const absl::Status& status) {
  return std::string(ViewOf(status));
}

absl::Status Annotate(const absl::Status& status, std::string_view prefix) {
  return MakeError(status.code(), CauseOf(status),
                   absl::StrCat(std::string(prefix), ": ", status.message()));
}

absl::Status ErrnoError(int error_number, std::string_view what) {
  return {CodeOfErrno(error_number),
          absl::StrCat(std::string(what), ": ",
                       std::generic_category().message(error_number))};
}

}  // namespace tensorpipe_like
