// What TensorPipe's factories make: tokens that name a twin.
#ifndef TENSORPIPE_LIKE_COMPAT_BACK_ENDS_H_
#define TENSORPIPE_LIKE_COMPAT_BACK_ENDS_H_

#include "tensorpipe_like/compat/twins.h"

namespace tensorpipe_like::compat {

class BackEnd {
 public:
  explicit BackEnd(const Twin& twin) : twin_(twin), viable_(IsViable(twin)) {}
  virtual ~BackEnd() = default;

  const Twin& twin() const { return twin_; }
  bool viable() const { return viable_; }

 private:
  const Twin& twin_;
  const bool viable_;
};

}  // namespace tensorpipe_like::compat

#endif  // TENSORPIPE_LIKE_COMPAT_BACK_ENDS_H_
