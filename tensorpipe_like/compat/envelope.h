// How a TensorPipe message travels as a native one.
//
// The native metadata is an envelope: the message's number on its pipe, its
// metadata, and an entry for each payload and tensor. Small host data lies in
// its entry, so that read() has only to copy it. Each of the other buffers is a
// native tensor of plain bytes, in the entries' order.
#ifndef TENSORPIPE_LIKE_COMPAT_ENVELOPE_H_
#define TENSORPIPE_LIKE_COMPAT_ENVELOPE_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "tensorpipe/core/message.h"
#include "tensorpipe_like/compat/device_rules.h"
#include "tensorpipe_like/message.h"

namespace tensorpipe_like::compat {

// Fills the empty `packed`. An error is the program's misuse.
absl::Status Pack(const tensorpipe::Message& message, uint32_t number,
                  const DeviceRules& rules, Message& packed);

// Fills the empty `described` from what a peer has sent, which may be anything.
// Cause::kWithdrawn means that it is a later message than `number`.
absl::Status Describe(const Descriptor& packed, uint32_t number,
                      const DeviceRules& rules,
                      tensorpipe::Descriptor& described);

// For a message that Describe() has passed: copies the data in the envelope,
// and adds a target for each native tensor. An error is the program's misuse.
absl::Status Unpack(const Descriptor& packed,
                    const tensorpipe::Allocation& allocation,
                    const DeviceRules& rules, std::vector<Tensor>& targets);

}  // namespace tensorpipe_like::compat

#endif  // TENSORPIPE_LIKE_COMPAT_ENVELOPE_H_
