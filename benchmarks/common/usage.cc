#include "benchmarks/common/usage.h"

#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace programs {

absl::StatusOr<Usage> UsageOf(pid_t process) {
  const std::string folder = absl::StrCat("/proc/", process);
  clockid_t clock = 0;
  timespec cpu_time = {};
  const bool has_time = clock_getcpuclockid(process, &clock) == 0 &&
                        clock_gettime(clock, &cpu_time) == 0;

  // Unlike the figure in statm, this one is exact.
  std::ifstream memory(folder + "/smaps_rollup");
  for (std::string word; memory >> word && word != "Rss:";) continue;
  int64_t resident_kib = 0;
  memory >> resident_kib;

  std::error_code error;
  const std::filesystem::directory_iterator descriptors(folder + "/fd", error);
  if (!has_time || !memory || error) {
    return absl::UnavailableError("cannot read the usage in " + folder);
  }
  return Usage{.cpu_time = absl::DurationFromTimespec(cpu_time),
               .resident_bytes = resident_kib << 10,
               .descriptors = std::distance(descriptors, {})};
}

absl::Status AllowDescriptors(int count) {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max<rlim_t>(limit.rlim_cur, count);
  if (setrlimit(RLIMIT_NOFILE, &limit) == 0) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("it needs ", count, " descriptors, and the hard limit is ",
                   limit.rlim_max));
}

}  // namespace programs
