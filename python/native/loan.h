#ifndef PYTHON_NATIVE_LOAN_H_
#define PYTHON_NATIVE_LOAN_H_

#include <memory>
#include <optional>

#include "python/native/dlpack_abi.h"
#include "python/native/interpreter.h"
#include "tensorpipe_like/tensor_view.h"

namespace tensorpipe_like::python {

// Keeps the memory of a framework's array alive. It is made and destroyed with
// the GIL, and never handed to the library, so that no deleter of a framework
// runs on the library's threads.
class Loan {
 public:
  // Borrows `array` through DLPack, and describes it in `view`. No `stream`
  // means the framework's current one, or else the default one.
  Loan(nb::handle array, std::optional<Stream> stream, TensorView& view);

  static bool IsArray(nb::handle object);

 private:
  struct Return {
    void operator()(VersionedTensor* tensor) const {
      if (tensor->deleter != nullptr) tensor->deleter(tensor);
    }
  };

  bool TryExchange(const ExchangeApi& api, nb::handle array,
                   std::optional<Stream> stream, TensorView& view);
  void TakeCapsule(nb::handle array, bool is_torch, Stream stream,
                   TensorView& view);

  // One of them. A capsule is left unconsumed, and so calls the deleter itself.
  std::unique_ptr<VersionedTensor, Return> exchanged_;
  nb::object capsule_;
};

}  // namespace tensorpipe_like::python

#endif  // PYTHON_NATIVE_LOAN_H_
