#ifndef PYTHON_NATIVE_PIPE_INFO_DICT_H_
#define PYTHON_NATIVE_PIPE_INFO_DICT_H_

#include "python/native/interpreter.h"
#include "tensorpipe_like/pipe_info.h"

namespace tensorpipe_like::python {

// The fields of the classes in _info.py.
nb::dict ToDict(const PipeInfo& info);
nb::dict ToDict(const PeerIdentity& identity);

}  // namespace tensorpipe_like::python

#endif  // PYTHON_NATIVE_PIPE_INFO_DICT_H_
