#ifndef TOOLS_TPL_RDMA_DEVICES_H_
#define TOOLS_TPL_RDMA_DEVICES_H_

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

namespace programs {

// The kernel lists InfiniBand, RoCE and EFA devices alike. SYSFS_PATH names
// another root, as it does for libibverbs.
inline std::vector<std::string> ListRdmaDevices() {
  const char* root = std::getenv("SYSFS_PATH");
  const std::filesystem::path folder =
      std::filesystem::path(root == nullptr ? "/sys" : root) /
      "class/infiniband";
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator each(folder, error), end;
       each != end; each.increment(error)) {
    names.push_back(each->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace programs

#endif  // TOOLS_TPL_RDMA_DEVICES_H_
