#include "python/native/errors.h"

#include "absl/strings/str_cat.h"
#include "python/native/values.h"
#include "tensorpipe_like/cause.h"

namespace tensorpipe_like::python {
namespace {

const char* NameOf(Cause cause) {
  switch (cause) {
    case Cause::kOther:
      return "other";
    case Cause::kClosed:
      return "closed";
    case Cause::kPeerClosed:
      return "peer_closed";
    case Cause::kPeerLost:
      return "peer_lost";
    case Cause::kPeerSilent:
      return "peer_silent";
    case Cause::kPeerFaulty:
      return "peer_faulty";
    case Cause::kOutOfMemory:
      return "out_of_memory";
    case Cause::kMismatch:
      return "mismatch";
    case Cause::kWithdrawn:
      return "withdrawn";
    case Cause::kDropped:
      return "dropped";
    case Cause::kNoPath:
      return "no_path";
    case Cause::kOverLimit:
      return "over_limit";
  }
  return "other";
}

}  // namespace

nb::object ToException(const absl::Status& status) {
  const absl::string_view message = status.message();
  return nb::module_::import_("tensorpipe_like._errors")
      .attr("from_status")(ToStr(absl::StatusCodeToString(status.code())),
                           NameOf(CauseOf(status)),
                           ToStr({message.data(), message.size()}));
}

void Throw(const absl::Status& status) {
  ThrowIfExiting();
  const nb::object error = ToException(status);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void Throw(PyObject* type, std::string_view message) {
  PyErr_SetObject(type, ToStr(message).ptr());
  throw nb::python_error();
}

void ThrowWrongType(std::string_view what, nb::handle got) {
  Throw(PyExc_TypeError,
        absl::StrCat("expected ", std::string(what), ", and got ",
                     Py_TYPE(got.ptr())->tp_name));
}

}  // namespace tensorpipe_like::python
