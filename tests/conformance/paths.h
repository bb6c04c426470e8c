// Every path that a tensor can take, for the suites that run on all of them.
#ifndef TESTS_CONFORMANCE_PATHS_H_
#define TESTS_CONFORMANCE_PATHS_H_

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "tensorpipe_like/device.h"
#include "tensorpipe_like/options.h"
#include "tests/support/connect.h"
#include "tests/support/sanitizers.h"
#include "tests/support/test_buffer.h"
#include "tests/support/two_sides.h"
#include "tests/support/variable.h"

namespace tensorpipe_like::test {

inline constexpr size_t kEagerBytes = 64 * kKiB;  // The default.

// Sizes of a tensor that rides inline, one that takes a channel, and one that
// takes long enough to be caught on its way.
inline constexpr size_t kSmall = 1000;
inline constexpr size_t kLarge = 300 * kKiB + 7;
inline constexpr size_t kHuge = 16 * kMiB + 3;

// Written over a buffer that an operation has given back.
inline constexpr uint64_t kReusedSeed = 0x2e05ed;

struct Path {
  bool uses_cuda() const { return source.is_cuda() || target.is_cuda(); }
  bool uses_ucx() const { return channel == "ucx"; }
  bool has_own_threads() const { return uses_ucx() || channel == "striped"; }
  Sharing sharing() const {
    return channel.ends_with("mapped") ? Sharing::kShared : Sharing::kPrivate;
  }

  std::string name;
  std::string url;
  std::string transport;
  std::string channel;  // Empty: no policy, and the library chooses.
  Device source = {};   // Of the sender's memory.
  Device target = {};
  Placement placement = Placement::kTwoProcesses;
  bool authenticated = false;
};

inline void PrintTo(const Path& path, std::ostream* out) { *out << path.name; }

inline std::vector<Path> AllPaths() {
  constexpr Device kCpu = Device::Cpu();
  constexpr Device kGpu = Device::Cuda(0);
  constexpr Placement kThreads = Placement::kTwoThreads;
  std::vector<Path> paths = {
      {"TcpBasic", kAnyTcpUrl, "tcp", "basic"},
      {"TcpStriped", kAnyTcpUrl, "tcp", "striped"},
      {"ShmBasic", kAnyShmUrl, "shm", "basic"},
      {"ShmCma", kAnyShmUrl, "shm", "cma"},
      {"ShmMapped", kAnyShmUrl, "shm", "mapped"},
      {"ShmXth", kAnyShmUrl, "shm", "xth", kCpu, kCpu, kThreads},
      {"Defaults", kAnyTcpUrl, "shm", ""},
      {"TcpCudaStaged", kAnyTcpUrl, "tcp", "cuda_staged", kGpu, kGpu},
      {"ShmCudaStaged", kAnyShmUrl, "shm", "cuda_staged", kGpu, kGpu},
      {"ShmCudaIpc", kAnyShmUrl, "shm", "cuda_ipc", kGpu, kGpu},
      {"ShmCudaIpcMapped", kAnyShmUrl, "shm", "cuda_ipc_mapped", kGpu, kGpu},
      {"ShmCudaXth", kAnyShmUrl, "shm", "cuda_xth", kGpu, kGpu, kThreads},
      {"CpuToCuda", kAnyShmUrl, "shm", "cuda_staged", kCpu, kGpu},
      {"CudaToCpu", kAnyShmUrl, "shm", "cuda_staged", kGpu, kCpu},
  };
  if (kHaveUcx) {
    paths.push_back({"TcpUcx", kAnyTcpUrl, "tcp", "ucx"});
    paths.push_back({"TcpUcxCuda", kAnyTcpUrl, "tcp", "ucx", kGpu, kGpu});
  }
  return paths;
}

inline std::vector<Path> AllPathsAndTls() {
  std::vector<Path> paths = AllPaths();
  for (Path path : {Path{"TlsBasic", kAnyTcpUrl, "tcp", "basic"},
                    Path{"TlsStriped", kAnyTcpUrl, "tcp", "striped"},
                    Path{"TlsThenShm", kAnyTcpUrl, "shm", ""}}) {
    path.authenticated = true;
    paths.push_back(path);
  }
  // A sanitizer is slow, and other paths show it the code of these.
  std::erase_if(paths, [](const Path& path) {
    const std::string& name = path.name;
    if (name == "TcpCudaStaged" || name == "TlsThenShm" ||
        name == "TlsStriped" || name == "TcpUcxCuda")
      return kAddressSanitizer || kThreadSanitizer;
    return kThreadSanitizer && (name == "CpuToCuda" || name == "CudaToCpu" ||
                                name == "ShmCudaIpcMapped");
  });
  return paths;
}

inline std::vector<Path> PathsBetweenProcesses(
    std::vector<Path> paths = AllPaths()) {
  std::erase_if(paths, [](const Path& path) {
    return path.placement != Placement::kTwoProcesses;
  });
  return paths;
}

inline PathPolicy PolicyFor(const Path& path) {
  if (path.channel.empty()) return {};
  return {.require = {path.transport, path.channel}};
}

}  // namespace tensorpipe_like::test

#endif  // TESTS_CONFORMANCE_PATHS_H_
