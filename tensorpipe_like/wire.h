// The encoding of frames and of channels' notes: numbers as LEB128, and byte
// strings after their length.
#ifndef TENSORPIPE_LIKE_WIRE_H_
#define TENSORPIPE_LIKE_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace tensorpipe_like {

// Builds a byte string. Short ones need no allocation.
class WireWriter {
 public:
  WireWriter& Number(uint64_t value) {
    for (; value >= 0x80; value >>= 7) {
      bytes_.push_back(static_cast<char>(value | 0x80));
    }
    bytes_.push_back(static_cast<char>(value));
    return *this;
  }
  WireWriter& Bytes(std::string_view value) {
    return Number(value.size()).Rest(value);
  }

  // Bytes without a length, so nothing can follow them.
  WireWriter& Rest(std::string_view value) {
    bytes_.insert(bytes_.end(), value.begin(), value.end());
    return *this;
  }

  // Valid until the next change.
  std::string_view view() const { return {bytes_.data(), bytes_.size()}; }

 private:
  absl::InlinedVector<char, 128> bytes_;
};

// Takes a borrowed byte string apart. Any input is safe: after a bad read ok()
// is false, and every read gives zero or nothing.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  uint64_t Number() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      if (shift == 63 && byte > 1) break;
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    Reject();
    return 0;
  }
  uint64_t NumberUpTo(uint64_t max) {
    const uint64_t value = Number();
    if (value <= max) return value;
    Reject();
    return 0;
  }
  std::string_view Bytes() {
    const uint64_t size = Number();
    if (size > rest_.size()) {
      Reject();
      return {};
    }
    const std::string_view value = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return value;
  }
  std::string_view Rest() { return std::exchange(rest_, {}); }

  // Marks the input as bad.
  void Reject() {
    ok_ = false;
    rest_ = {};
  }

  bool ok() const { return ok_; }
  size_t remaining() const { return rest_.size(); }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_WIRE_H_
