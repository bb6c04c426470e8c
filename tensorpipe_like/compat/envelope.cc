#include "tensorpipe_like/compat/envelope.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/cause.h"
#include "tensorpipe_like/peer_limits.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"
#include "tensorpipe_like/wire.h"

namespace tensorpipe_like::compat {
namespace {

// Tells an envelope from the metadata of a native peer.
constexpr uint64_t kEnvelopeMark = 0x3054;

// Beyond this the envelope's further copies cost more than a native receive.
constexpr size_t kMaxEnclosedBytes = 4096 + 256;

constexpr size_t kMinEntryBytes = 5;

enum DeviceCode : uint64_t { kNoDevice, kCpuCode, kFirstGpuCode };

uint64_t CodeOf(std::optional<Device> device) {
  if (!device.has_value()) return kNoDevice;
  if (device->is_cpu()) return kCpuCode;
  return kFirstGpuCode + device->index().value_or(0);
}

std::optional<Device> ReadDevice(WireReader& in) {
  const uint64_t code = in.NumberUpTo(kFirstGpuCode + UINT16_MAX);
  if (code == kNoDevice) return std::nullopt;
  return code == kCpuCode ? Device::Cpu() : Device::Cuda(code - kFirstGpuCode);
}

absl::Status CheckData(const Place& place, size_t length) {
  if (place.data != nullptr || length == 0) return absl::OkStatus();
  return absl::InvalidArgumentError("its data is null");
}

absl::Status About(const char* kind, size_t index, const absl::Status& status) {
  return Annotate(status, absl::StrCat(kind, " ", index));
}

void AddNativeTensor(const Place& place, size_t length,
                     std::vector<Tensor>& tensors) {
  TensorView& view = tensors.emplace_back().view;
  view.data = place.data;
  view.dtype = DTypeOf<std::byte>();
  view.shape[0] = static_cast<int64_t>(length);
  view.device = place.device;
  view.stream = place.stream;
}

// Each entry is its source and target device, the length of its native tensor
// or zero, its enclosed data, and its metadata.
class EnvelopeWriter {
 public:
  EnvelopeWriter(const tensorpipe::Message& message, uint64_t number,
                 std::vector<Tensor>& tensors)
      : tensors_(tensors),
        entries_left_(message.payloads.size() + message.tensors.size()) {
    out_.Number(kEnvelopeMark, number, message.payloads.size(),
                message.tensors.size())
        .Bytes(message.metadata);
  }

  absl::Status Add(const tensorpipe::Message::Payload& payload) {
    return Add({payload.data}, payload.length, Device::Cpu(), payload.metadata);
  }

  absl::Status Add(const tensorpipe::Message::Tensor& tensor,
                   const DeviceRules& rules) {
    std::optional<Device> target;
    if (tensor.targetDevice.has_value()) {
      target = ToNative(*tensor.targetDevice);
      if (!target.has_value()) {
        return absl::InvalidArgumentError(absl::StrCat(
            "there is no device ", Quote(tensor.targetDevice->toString())));
      }
    }
    TPL_ASSIGN_OR_RETURN(const Place place,
                         rules.Locate(tensor.buffer, tensor.length));
    TPL_RETURN_IF_ERROR(rules.CheckRoute(place.device, target));
    return Add(place, tensor.length, target, tensor.metadata);
  }

  std::string_view view() const { return out_.view(); }

 private:
  absl::Status Add(const Place& place, size_t length,
                   std::optional<Device> target, std::string_view metadata) {
    TPL_RETURN_IF_ERROR(CheckData(place, length));
    if (!std::in_range<int64_t>(length)) {
      return absl::InvalidArgumentError("its length is out of range");
    }
    const bool enclosed =
        length == 0 || (length <= room_ && place.device.is_cpu() &&
                        target.has_value() && target->is_cpu());
    out_.Number(CodeOf(place.device), CodeOf(target));
    if (enclosed) {
      room_ -= length;
      out_.Number(0).Bytes({static_cast<const char*>(place.data), length});
    } else {
      out_.Number(length).Bytes({});
      if (tensors_.empty()) tensors_.reserve(entries_left_);
      AddNativeTensor(place, length, tensors_);
    }
    --entries_left_;
    out_.Bytes(metadata);
    return absl::OkStatus();
  }

  WireWriter out_;
  std::vector<Tensor>& tensors_;
  size_t entries_left_;
  size_t room_ = kMaxEnclosedBytes;
};

struct EnvelopeEntry {
  size_t length() const { return native_length + enclosed.size(); }

  Device source;
  std::optional<Device> target;
  size_t native_length = 0;
  std::string_view enclosed;
  std::string_view metadata;
};

// Any input is safe. Entries are to be trusted only if whole() holds after the
// last.
class EnvelopeReader {
 public:
  explicit EnvelopeReader(const Descriptor& packed)
      : in_(packed.metadata), natives_(packed.tensors) {
    if (in_.Number() != kEnvelopeMark) in_.Reject();
    number_ = in_.Number();
    const size_t most =
        std::min(Limits().tensors, in_.remaining() / kMinEntryBytes);
    payloads_ = in_.NumberUpTo(most);
    tensors_ = in_.NumberUpTo(most - payloads_);
    metadata_ = in_.Bytes();
  }

  uint64_t number() const { return number_; }
  size_t payloads() const { return payloads_; }
  size_t tensors() const { return tensors_; }
  std::string_view metadata() const { return metadata_; }

  EnvelopeEntry Next() {
    const EnvelopeEntry entry = {
        .source = ReadDevice(in_).value_or(Device::Cpu()),
        .target = ReadDevice(in_),
        .native_length = in_.Number(),
        .enclosed = in_.Bytes(),
        .metadata = in_.Bytes()};
    if (!Fits(entry)) in_.Reject();
    return entry;
  }

  bool whole() const {
    return in_.ok() && in_.remaining() == 0 && next_native_ == natives_.size();
  }

 private:
  // Enclosed data is copied by the CPU, so it must be bound for host memory.
  bool Fits(const EnvelopeEntry& entry) {
    if (entry.native_length == 0) {
      return entry.enclosed.empty() ||
             (entry.target.has_value() && entry.target->is_cpu());
    }
    return entry.enclosed.empty() && next_native_ < natives_.size() &&
           natives_[next_native_++].byte_size == entry.native_length;
  }

  WireReader in_;
  const std::vector<TensorDescriptor>& natives_;
  size_t next_native_ = 0;
  uint64_t number_;
  size_t payloads_;
  size_t tensors_;
  std::string_view metadata_;
};

absl::Status UnpackEntry(const EnvelopeEntry& entry, const Place& place,
                         std::vector<Tensor>& targets) {
  TPL_RETURN_IF_ERROR(CheckData(place, entry.length()));
  if (entry.native_length > 0) {
    AddNativeTensor(place, entry.native_length, targets);
  } else if (!entry.enclosed.empty()) {
    std::memcpy(place.data, entry.enclosed.data(), entry.enclosed.size());
  }
  return absl::OkStatus();
}

absl::Status UnpackTensor(const EnvelopeEntry& entry,
                          const tensorpipe::Buffer& buffer,
                          const DeviceRules& rules,
                          std::vector<Tensor>& targets) {
  TPL_ASSIGN_OR_RETURN(const Place place, rules.Locate(buffer, entry.length()));
  const Device target = entry.target.value_or(place.device);
  // Which GPU an empty tensor is on may not be known.
  if (entry.length() > 0 ? place.device != target
                         : place.device.is_cpu() != target.is_cpu()) {
    return absl::InvalidArgumentError(
        absl::StrCat("its buffer is on ", place.device.ToString(),
                     ", but its targetDevice is ", target.ToString()));
  }
  TPL_RETURN_IF_ERROR(rules.CheckRoute(entry.source, target));
  return UnpackEntry(entry, place, targets);
}

}  // namespace

absl::Status Pack(const tensorpipe::Message& message, uint64_t number,
                  const DeviceRules& rules, Message& packed) {
  if (message.payloads.size() + message.tensors.size() > Limits().tensors) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a message has room for ", Limits().tensors, " payloads and tensors"));
  }
  EnvelopeWriter envelope(message, number, packed.tensors);
  for (size_t i = 0; i < message.payloads.size(); ++i) {
    const absl::Status status = envelope.Add(message.payloads[i]);
    if (!status.ok()) return About("payload", i, status);
  }
  for (size_t i = 0; i < message.tensors.size(); ++i) {
    const absl::Status status = envelope.Add(message.tensors[i], rules);
    if (!status.ok()) return About("tensor", i, status);
  }
  packed.metadata = envelope.view();
  return absl::OkStatus();
}

absl::Status Describe(const Descriptor& packed, uint64_t number,
                      tensorpipe::Descriptor& described) {
  EnvelopeReader envelope(packed);
  if (!envelope.metadata().empty()) described.metadata = envelope.metadata();
  described.payloads.reserve(envelope.payloads());
  for (size_t i = 0; i < envelope.payloads(); ++i) {
    const EnvelopeEntry entry = envelope.Next();
    described.payloads.push_back({entry.length(), std::string(entry.metadata)});
  }
  described.tensors.reserve(envelope.tensors());
  for (size_t i = 0; i < envelope.tensors(); ++i) {
    const EnvelopeEntry entry = envelope.Next();
    auto& tensor = described.tensors.emplace_back();
    tensor.length = entry.length();
    tensor.sourceDevice = FromNative(entry.source);
    if (entry.target.has_value())
      tensor.targetDevice = FromNative(*entry.target);
    if (!entry.metadata.empty()) tensor.metadata = entry.metadata;
  }
  if (!envelope.whole() || envelope.number() < number) {
    return MakeError(absl::StatusCode::kDataLoss, Cause::kPeerFaulty,
                     "the peer sent a message that is not of TensorPipe's API");
  }
  if (envelope.number() > number) {
    return MakeError(
        absl::StatusCode::kAborted, Cause::kWithdrawn,
        "the peer closed the pipe while it wrote the next message");
  }
  return absl::OkStatus();
}

absl::Status Unpack(const Descriptor& packed,
                    const tensorpipe::Allocation& allocation,
                    const DeviceRules& rules, std::vector<Tensor>& targets) {
  EnvelopeReader envelope(packed);
  if (allocation.payloads.size() != envelope.payloads() ||
      allocation.tensors.size() != envelope.tensors()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the message has ", envelope.payloads(), " payloads and ",
        envelope.tensors(), " tensors, but the allocation has ",
        allocation.payloads.size(), " and ", allocation.tensors.size()));
  }
  targets.reserve(packed.tensors.size());
  for (size_t i = 0; i < allocation.payloads.size(); ++i) {
    const absl::Status status =
        UnpackEntry(envelope.Next(), {allocation.payloads[i].data}, targets);
    if (!status.ok()) return About("payload", i, status);
  }
  for (size_t i = 0; i < allocation.tensors.size(); ++i) {
    const absl::Status status = UnpackTensor(
        envelope.Next(), allocation.tensors[i].buffer, rules, targets);
    if (!status.ok()) return About("tensor", i, status);
  }
  return absl::OkStatus();
}

}  // namespace tensorpipe_like::compat
