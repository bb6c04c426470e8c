// A user of the native API. It goes over TCP with a secret, so that libuv and
// OpenSSL have to work.
#include <tensorpipe_like/tensorpipe_like.h>

#include <cstdlib>
#include <iostream>
#include <utility>

namespace {

namespace tpl = tensorpipe_like;

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::exit(1);
}

template <typename T>
T Take(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

}  // namespace

int main() {
  const tpl::Context context = Take(tpl::Context::Create(
      {.credentials =
           Take(tpl::Credentials::FromSecret("only for this test's pipe"))}));
  Check(context.transports().Find("tcp").status());
  const tpl::Listener listener = Take(context.Listen("tcp://127.0.0.1:0"));
  const tpl::Pipe sender =
      Take(context.Connect(listener.url(), {.paths = {.require = {"tcp"}}}));
  const tpl::Pipe receiver = Take(listener.Accept());

  const float weight[] = {1, 2, 3, 4, 5, 6};
  Check(sender.Send({.metadata = "step 7",
                     .tensors = {{"w", tpl::TensorView::Of(weight, {2, 3})}}}));
  float copy[6] = {};
  const tpl::Receipt receipt =
      Take(receiver.ReceiveInto({{"w", tpl::TensorView::Of(copy, {2, 3})}}));
  std::cout << receipt.metadata << ": " << copy[5]
            << (receiver.Describe().cipher.empty() ? "" : ", encrypted")
            << "\n";
  return 0;
}
