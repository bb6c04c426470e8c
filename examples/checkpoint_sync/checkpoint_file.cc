#include "examples/checkpoint_sync/checkpoint_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace programs {
namespace {

// Files that are often taken for a checkpoint, by their first bytes.
constexpr char kWebPage[] = "a web page; the download probably failed";
constexpr char kJsonText[] = "JSON text, such as an index of shards";
constexpr std::pair<std::string_view, const char*> kLookalikes[] = {
    {"version https://git-lfs",
     "a Git LFS pointer; run 'git lfs pull' to get the model"},
    {"PK\x03\x04", "a zip archive, as torch.save() writes; convert it first"},
    {"\x80\x02\x8a\x0a", "a PyTorch pickle; convert it first"},
    {"GGUF", "a GGUF model"},
    {"\x1f\x8b\x08", "gzip data; unpack it first"},
    {"<!DOCTYPE", kWebPage},
    {"<!doctype", kWebPage},
    {"<html", kWebPage},
    {"{\"", kJsonText},
    {"{\n", kJsonText},
    {"{\r\n", kJsonText},
};

// What the file seems to be instead of a checkpoint, or null.
const char* FindLookalike(int fd) {
  std::array<char, 32> start = {};
  if (pread(fd, start.data(), start.size(), 0) < 0) return nullptr;
  // A header's length can spell a short signature by chance.
  if (start[kLengthBytes - 1] == '\0' && start[kLengthBytes] == '{')
    return nullptr;
  const std::string_view text(start.data(), start.size());
  for (const auto& [signature, kind] : kLookalikes) {
    if (text.starts_with(signature)) return kind;
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<CheckpointFile> CheckpointFile::Open(const std::string& path) {
  CheckpointFile file;
  file.path_ = path;
  const absl::Status status = file.Load();
  if (!status.ok()) return tpl::Annotate(status, path);
  return file;
}

absl::Status CheckpointFile::ReadData(absl::Span<char> into) {
  const absl::Status status = Read(into);
  return status.ok() ? status : tpl::Annotate(status, path_);
}

absl::Status CheckpointFile::Load() {
  // O_NONBLOCK, or opening a named pipe would wait for a writer.
  fd_ = tpl::UniqueFd(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info = {};
  if (!fd_.valid() || fstat(fd_.get(), &info) != 0) {
    return tpl::ErrnoError(errno, "cannot open it");
  }
  if (S_ISDIR(info.st_mode)) {
    return absl::FailedPreconditionError(
        "it is a directory; name a .safetensors file in it");
  }
  if (!S_ISREG(info.st_mode)) {
    return absl::FailedPreconditionError("it is not a regular file");
  }

  if (absl::Status status = ReadHeader(info.st_size); !status.ok()) {
    const char* kind = FindLookalike(fd_.get());
    if (kind == nullptr) return status;
    return absl::DataLossError(
        absl::StrFormat("it is not a safetensors file but %s", kind));
  }
  return CheckDataSize(info.st_size - kLengthBytes - header_.size());
}

absl::Status CheckpointFile::ReadHeader(uint64_t file_bytes) {
  if (file_bytes == 0) return absl::DataLossError("the file is empty");
  if (file_bytes < kLengthBytes) {
    return absl::DataLossError(absl::StrFormat(
        "the file is truncated: %d bytes cannot hold a header's length",
        file_bytes));
  }
  std::string prefix(kLengthBytes, '\0');
  TPL_RETURN_IF_ERROR(Read(absl::MakeSpan(prefix)));
  const uint64_t length = DecodeLength(prefix);
  if (length == 0 || length > kMaxHeaderBytes) {
    return absl::DataLossError(absl::StrFormat(
        "the file is damaged, or not a safetensors file: its header length is "
        "%d, and must be from 1 to %d",
        length, kMaxHeaderBytes));
  }
  if (length > file_bytes - kLengthBytes) {
    return absl::DataLossError(absl::StrFormat(
        "the file is truncated: it holds %d of its header's %d bytes",
        file_bytes - kLengthBytes, length));
  }
  header_.resize(length);
  TPL_RETURN_IF_ERROR(Read(absl::MakeSpan(header_)));
  TPL_ASSIGN_OR_RETURN(layout_, Layout::Parse(header_));
  return absl::OkStatus();
}

absl::Status CheckpointFile::CheckDataSize(uint64_t data_bytes) const {
  if (data_bytes > layout_.data_bytes()) {
    return absl::DataLossError(
        absl::StrFormat("the last %d bytes of the file belong to no tensor",
                        data_bytes - layout_.data_bytes()));
  }
  for (const TensorEntry& tensor : layout_.tensors) {
    if (tensor.end <= data_bytes) continue;
    return absl::DataLossError(absl::StrFormat(
        "the file is truncated: it holds %d of %d bytes of data, and ends in "
        "tensor %s",
        data_bytes, layout_.data_bytes(), tpl::Quote(tensor.name)));
  }
  return absl::OkStatus();
}

absl::Status CheckpointFile::Read(absl::Span<char> into) {
  while (!into.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(read(fd_.get(), into.data(), into.size()));
    if (count < 0) return tpl::ErrnoError(errno, "cannot read it");
    if (count == 0)
      return absl::DataLossError("the file was truncated while in use");
    into.remove_prefix(count);
  }
  return absl::OkStatus();
}

}  // namespace programs
