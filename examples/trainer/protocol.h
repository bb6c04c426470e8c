// After the greeting, a server and a worker exchange these messages:
//
//   From     Metadata              Tensors
//   server   the network's width
//   server   a batch's number      the parameters    \ again and
//   worker                         their gradient    / again
//
// The server closes the pipe when the training is over, and aborts it for any
// other reason. A worker keeps nothing from one batch to the next, so one that
// is started again needs no more than a new one does.
#ifndef EXAMPLES_TRAINER_PROTOCOL_H_
#define EXAMPLES_TRAINER_PROTOCOL_H_

namespace programs {

inline constexpr char kTrainerProtocol[] = "trainer/1";

}  // namespace programs

#endif  // EXAMPLES_TRAINER_PROTOCOL_H_
