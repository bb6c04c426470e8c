// Runs a workload over a link whose ends are alike, and whose calls block. A
// link has these, each of which gives an absl::Status:
//
//   Send(), Receive()         move all of the workload's messages
//   SendAck(), ReceiveAck()   move the least that the link can
#ifndef BENCHMARKS_YARDSTICK_BLOCKING_LINK_H_
#define BENCHMARKS_YARDSTICK_BLOCKING_LINK_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "benchmarks/yardstick/workload.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {

// Prints the figure.
template <typename Link>
absl::Status MeasureOver(Link& link, Workload& workload) {
  const auto send = [&] { return link.Send(); };
  const auto receive = [&] {
    return workload.is_echo() ? link.Receive() : link.ReceiveAck();
  };
  TPL_ASSIGN_OR_RETURN(const absl::Duration median,
                       workload.RunClient(send, receive));
  PrintFigure(median);
  return absl::OkStatus();
}

template <typename Link>
absl::Status ServeOver(Link& link, Workload& workload) {
  return workload.RunServer(
      [&] { return link.Receive(); },
      [&] { return workload.is_echo() ? link.Send() : link.SendAck(); });
}

}  // namespace programs

#endif  // BENCHMARKS_YARDSTICK_BLOCKING_LINK_H_
