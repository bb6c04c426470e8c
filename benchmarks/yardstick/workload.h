#ifndef BENCHMARKS_YARDSTICK_WORKLOAD_H_
#define BENCHMARKS_YARDSTICK_WORKLOAD_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace programs {

enum class Pattern {
  kEcho,    // One message, there and back.
  kStream,  // 64 messages one way, all in flight, and then an acknowledgement.
};

struct WorkloadSpec {
  Pattern pattern = Pattern::kEcho;
  size_t tensor_bytes = 0;
  size_t tensor_count = 0;  // In one message.

  // Where in its page the first tensor starts. That alone can change the speed
  // of a kernel's copy threefold, so a fair comparison tries several.
  size_t page_offset = 1024;

  // `page_offset` may be null.
  static absl::StatusOr<WorkloadSpec> Parse(const std::string& pattern,
                                            const std::string& tensor_bytes,
                                            const std::string& tensor_count,
                                            const char* page_offset);
};

// The memory, rounds, checks and timing of one end of a measurement. How the
// bytes move is up to the caller, so that any library can be held to it.
class Workload {
 public:
  using Step = std::function<absl::Status()>;

  // The tensors of one message, each of WorkloadSpec::tensor_bytes.
  using Buffers = std::vector<char*>;

  explicit Workload(const WorkloadSpec& spec);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  const std::vector<Buffers>& messages() const { return messages_; }

  // A request is all of messages(). So is the answer to an echo, while that to
  // a stream is empty. The result is the median time of one message, one way.
  absl::StatusOr<absl::Duration> RunClient(const Step& send_request,
                                           const Step& receive_answer);
  absl::Status RunServer(const Step& receive_request, const Step& send_answer);

 private:
  enum class Leg { kRequest, kAnswer };

  // The first and last rounds renew and check every word, and are not timed.
  // The others do so for one word of each message.
  bool IsThorough(int round) const {
    return round == 0 || round == rounds_ - 1;
  }

  template <typename Visitor>
  void VisitWords(int round, Leg leg, Visitor visit) const;
  void Renew(int round, Leg leg);
  absl::Status Verify(int round, Leg leg) const;

  WorkloadSpec spec_;
  std::vector<Buffers> messages_;
  std::vector<char> arena_;
  int rounds_ = 0;
};

}  // namespace programs

#endif  // BENCHMARKS_YARDSTICK_WORKLOAD_H_
