#include "benchmarks/common/loopback_socket.h"
#include "benchmarks/links/stream.h"

namespace programs {

absl::Status BareSink(const Stream& stream, const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(const UniqueFd socket, AcceptOnLoopback(announce));
  Payload payload(stream.size);
  for (int answers = 0; answers < 2; answers += payload[0]) {
    TPL_RETURN_IF_ERROR(ReadAll(socket, payload.data(), payload.size()));
    if (payload[0] == 1) TPL_RETURN_IF_ERROR(WriteAll(socket, "", 1));
  }
  return CheckPayload(payload);
}

absl::StatusOr<double> BareSource(const Stream& stream,
                                  const std::string& url) {
  TPL_ASSIGN_OR_RETURN(const UniqueFd socket, ConnectToLoopback(url));
  char answer = 0;
  return Pour(
      stream,
      [&](Payload& payload) {
        return WriteAll(socket, payload.data(), payload.size());
      },
      [&] { return ReadAll(socket, &answer, 1); });
}

}  // namespace programs
