// Bounds the messages that a receiver holds before the program asks for them.
#ifndef TENSORPIPE_LIKE_PROTOCOL_CREDIT_H_
#define TENSORPIPE_LIKE_PROTOCOL_CREDIT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace tensorpipe_like::protocol {

// What a message takes of the window: its bytes, and roughly its decoded size.
constexpr uint64_t CreditCost(size_t body_size, size_t payload_size,
                              size_t tensors) {
  return body_size + payload_size + 256 + 192 * tensors;
}

// What a message takes besides, if its bulk data waits for a fetch. Once it is
// announced no grant can spare it that round trip, so a sender with a long
// queue must not announce it all.
constexpr uint64_t AnnouncementCost(uint64_t bulk_bytes) {
  return std::min(bulk_bytes, uint64_t{1} << 20) / 4;
}

// Both ends keep this count. A message may be sent while any of the window is
// left, whatever its cost, so that no message is too large for it.
class CreditWindow {
 public:
  explicit CreditWindow(uint64_t size) : size_(size) {}

  bool open() const { return used_ < size_; }
  uint64_t size() const { return size_; }
  void Use(uint64_t cost) { used_ += cost; }

  // False if that is more than was used.
  bool Restore(uint64_t amount) {
    if (amount > used_) return false;
    used_ -= amount;
    return true;
  }

 private:
  uint64_t size_;
  uint64_t used_ = 0;
};

// The receiver's side, which gives credit back in large steps.
class CreditLedger {
 public:
  explicit CreditLedger(uint64_t size) : window_(size) {}

  // False if the sender had no right to send.
  bool Charge(uint64_t cost) {
    if (!window_.open()) return false;
    window_.Use(cost);
    return true;
  }

  // A message has left the queue. Returns the credit to send now, if any.
  uint64_t Release(uint64_t cost) {
    unreturned_ += cost;
    if (unreturned_ < window_.size() / 8) return 0;
    window_.Restore(unreturned_);
    return std::exchange(unreturned_, 0);
  }

 private:
  CreditWindow window_;
  uint64_t unreturned_ = 0;
};

}  // namespace tensorpipe_like::protocol

#endif  // TENSORPIPE_LIKE_PROTOCOL_CREDIT_H_
