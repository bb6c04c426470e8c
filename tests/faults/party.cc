#include "tests/faults/party.h"

#include <cstdlib>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"

namespace tensorpipe_like::test {

INSTANTIATE_TEST_SUITE_P(, Faults, testing::ValuesIn(AllPaths()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, ProcessFaults,
                         testing::ValuesIn(PathsBetweenProcesses()),
                         testing::PrintToStringParamName());

bool SweepsAreFull() { return std::getenv("TPL_TEST_FULL_SWEEP") != nullptr; }

Party::Party(const ContextOptions& options, Device device, Sharing sharing)
    : context(OrDie(Context::Create(options))),
      memory(context, device, sharing) {}

Message Party::NewMessage(size_t size, uint64_t seed) const {
  const auto buffer = std::make_shared<TestBuffer>(memory.New(size, seed));
  return {.metadata = absl::StrCat(seed),
          .tensors = {{.view = buffer->view(), .owner = buffer}}};
}

absl::Status Party::CheckWhole(const Message& message) const {
  return memory.Holds(message.tensors.at(0).view,
                      std::stoull(message.metadata));
}

absl::Status Party::Receive(const Pipe& pipe, uint64_t seed) const {
  const absl::StatusOr<Message> message = pipe.Receive(OnOwnDevice());
  if (!message.ok()) return message.status();
  return memory.Holds(message->tensors.at(0).view, seed);
}

void Faults::SetUp() {
  if (GetParam().uses_ucx()) ucx_.emplace();
  if (GetParam().uses_cuda()) {
    SKIP_WITHOUT_CUDA();
    AllowStaleGpuReads(GetParam().sharing() == Sharing::kShared);
  }
}

}  // namespace tensorpipe_like::test
