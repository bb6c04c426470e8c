// What the commands find out, before it is printed as text or as JSON.
#ifndef TOOLS_TPL_REPORTS_H_
#define TOOLS_TPL_REPORTS_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tensorpipe_like/pipe_info.h"

namespace programs {

namespace tpl = tensorpipe_like;

struct BackendReport {
  std::string name;
  int priority = 0;
  absl::Status status;  // Why it cannot work here, if it cannot.
  std::vector<std::string> devices = {};  // Of a device type, by index.
};

struct HostReport {
  std::vector<BackendReport> transports;
  std::vector<BackendReport> cpu_channels;
  std::vector<BackendReport> cuda_channels;
  std::vector<BackendReport> device_types;
  std::vector<std::string> rdma_devices;
};

struct LinkReport {
  std::string url;
  std::string device;
  std::string peer_device;
  tpl::PipeInfo pipe;
};

// The round trips of one tensor.
struct EchoReport {
  size_t bytes = 0;
  size_t count = 0;
  absl::Duration min;
  absl::Duration median;
  absl::Duration p99;
  absl::Duration max;
  std::vector<std::string> channels;  // Those that it took to the server.
};

struct BenchRow {
  EchoReport echo;
  double bytes_per_second = 0;  // One way, with several messages in flight.
};

struct Speed {
  double bytes_per_second = 0;
  std::string transport = {};  // Both are empty where no pipe was used.
  std::vector<std::string> channels = {};
};

// A path's speed, beside the most that it could be.
struct Comparison {
  double share() const {
    return figure.bytes_per_second / ceiling.bytes_per_second;
  }

  std::string name;
  double target = 0;  // For share().
  size_t bytes = 0;   // Of all the tensors.
  size_t tensors = 1;
  absl::Status status = {};  // If it is an error, the rest means nothing.
  Speed figure = {};
  Speed ceiling = {};
  std::string ceiling_name = {};
  std::optional<bool> met = {};
};

struct CeilingReport {
  std::string device;
  bool simulated = false;
  size_t bytes = 0;
  std::string no_verdict = {};  // Why the targets do not apply, if they do not.
  std::vector<Comparison> comparisons = {};
};

}  // namespace programs

#endif  // TOOLS_TPL_REPORTS_H_
