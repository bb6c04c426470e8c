// Sends a .safetensors checkpoint to another process, as tensors with names,
// dtypes and shapes. sender.cc and receiver.cc are where the library is used.

#include "examples/checkpoint_sync/checkpoint_file.h"
#include "examples/checkpoint_sync/receiver.h"
#include "examples/checkpoint_sync/sender.h"
#include "examples/common/command_line.h"
#include "examples/common/peer_process.h"
#include "examples/common/pipe_flags.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

constexpr char kIntroduction[] =
    R"(Usage: checkpoint_sync [FLAGS] INPUT OUTPUT          both ends, as two processes
       checkpoint_sync --listen URL [FLAGS] OUTPUT   receive one checkpoint
       checkpoint_sync --connect URL [FLAGS] INPUT   send one

Loads the tensors of a .safetensors file into CPU or CUDA memory, sends them
into the receiver's, and writes them out again, bit for bit. OUTPUT is replaced
only once it is whole, and only then does the sender succeed.
)";

absl::Status RunReceiver(const PipeFlags& flags, const Operands& operands) {
  TPL_RETURN_IF_ERROR(ExpectOperands(operands, {"OUTPUT"}));
  return ReceiveCheckpoint({.output_path = operands[0]}, flags, PrintUrl);
}

absl::Status RunSender(const PipeFlags& flags, const Operands& operands) {
  TPL_RETURN_IF_ERROR(ExpectOperands(operands, {"INPUT"}));
  TPL_ASSIGN_OR_RETURN(CheckpointFile input, CheckpointFile::Open(operands[0]));
  return SendCheckpoint(input, flags.connect_url, flags);
}

absl::Status RunBoth(const PipeFlags& flags, const Operands& operands) {
  TPL_RETURN_IF_ERROR(ExpectOperands(operands, {"INPUT", "OUTPUT"}));
  TPL_ASSIGN_OR_RETURN(CheckpointFile input, CheckpointFile::Open(operands[0]));
  const auto receive = [&](const Announce& announce) {
    return ReceiveCheckpoint({.output_path = operands[1], .quiet = true},
                             flags.ForPeerProcess(), announce);
  };
  TPL_ASSIGN_OR_RETURN(PeerProcess receiver, PeerProcess::Start(receive));
  return receiver.Join(SendCheckpoint(input, receiver.url(), flags));
}

int Main(int argc, char** argv) {
  PipeFlags flags;
  CommandLine command_line("checkpoint_sync", kIntroduction);
  flags.AddEndFlags(command_line);
  flags.AddDeviceFlag(command_line);
  flags.AddPeerDeviceFlag(command_line);
  flags.AddPathFlags(command_line);
  flags.AddCredentialFlags(command_line);
  flags.AddInsecureFlag(command_line);
  flags.AddConnectFlags(command_line);
  return command_line.Run(argc, argv, [&](const Operands& operands) {
    TPL_RETURN_IF_ERROR(flags.Settle());
    if (!flags.listen_url.empty()) return RunReceiver(flags, operands);
    if (!flags.connect_url.empty()) return RunSender(flags, operands);
    return RunBoth(flags, operands);
  });
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) { return programs::Main(argc, argv); }
