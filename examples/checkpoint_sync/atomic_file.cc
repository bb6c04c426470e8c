#include "examples/checkpoint_sync/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "absl/strings/str_format.h"
#include "tensorpipe_like/errors.h"

namespace programs {

namespace tpl = tensorpipe_like;

absl::StatusOr<AtomicFile> AtomicFile::Create(const std::string& path) {
  AtomicFile file;
  file.path_ = path;
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (path.empty() || (exists && !S_ISREG(old.st_mode))) {
    // A rename would replace a device, and fail late on a directory.
    return absl::FailedPreconditionError(absl::StrFormat(
        "cannot write %s: it is %s", path,
        S_ISDIR(old.st_mode) ? "a directory" : "not a regular file"));
  }
  if (exists) {
    std::error_code error;
    std::filesystem::path resolved = std::filesystem::canonical(path, error);
    if (error) return file.WriteError(error.value());
    file.path_ = std::move(resolved);
  }

  file.partial_path_ = absl::StrFormat("%s.partial-%08x", file.path_.string(),
                                       std::random_device()());
  file.fd_ = tpl::UniqueFd(open(file.partial_path_.c_str(),
                                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file.fd_.valid() ||
      (exists && fchmod(file.fd_.get(), old.st_mode & 0777) != 0)) {
    return file.WriteError(errno);
  }
  return file;
}

AtomicFile::~AtomicFile() {
  if (fd_.valid()) unlink(partial_path_.c_str());
}

absl::Status AtomicFile::Append(absl::Span<const char> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(write(fd_.get(), bytes.data(), bytes.size()));
    if (count < 0) return WriteError(errno);
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() {
  if (fsync(fd_.get()) != 0 ||
      std::rename(partial_path_.c_str(), path_.c_str()) != 0) {
    return WriteError(errno);
  }
  fd_ = {};

  // The new name survives a crash only once its directory is on the disk. Not
  // every file system can say so, and the file is in place either way.
  const std::filesystem::path folder = path_.parent_path() / ".";
  const tpl::UniqueFd directory(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (directory.valid()) fsync(directory.get());
  return absl::OkStatus();
}

absl::Status AtomicFile::WriteError(int error_number) const {
  return tpl::ErrnoError(error_number, "cannot write " + path_.string());
}

}  // namespace programs
