#include "tests/faults/tapped_transport.h"

#include <utility>

#include "tests/support/or_die.h"

namespace tensorpipe_like::test {

class Taps::TappedConnection final : public Connection {
 public:
  TappedConnection(Taps& taps, std::unique_ptr<Connection> inner)
      : taps_(taps), inner_(std::move(inner)) {
    const std::lock_guard lock(taps_.mutex_);
    number_ = taps_.written_.size();
    taps_.written_.emplace_back();
    ++taps_.open_;
  }
  ~TappedConnection() override { --taps_.open_; }

  absl::StatusOr<size_t> Write(Segments from) override {
    absl::StatusOr<size_t> count = detached_ && taps_.meddler_
                                       ? taps_.meddler_(number_, *inner_, from)
                                       : inner_->Write(from);
    const std::lock_guard lock(taps_.mutex_);
    SegmentCursor(from).Take(count.value_or(0), [this](Segment piece, size_t) {
      taps_.written_[number_].append(piece.data, piece.size);
    });
    return count;
  }
  absl::StatusOr<int> Detach() override {
    detached_ = true;
    return inner_->Detach();
  }

  absl::StatusOr<size_t> Read(Segments into) override {
    return inner_->Read(into);
  }
  const ConnectionTraits& traits() const override { return inner_->traits(); }
  void SetWakeHandler(std::function<void()> wake) override {
    inner_->SetWakeHandler(std::move(wake));
  }
  bool PrepareToWait(bool to_write) override {
    return inner_->PrepareToWait(to_write);
  }

 private:
  Taps& taps_;
  const std::unique_ptr<Connection> inner_;
  size_t number_ = 0;
  bool detached_ = false;
};

class Taps::TappedTransport final : public Transport {
 public:
  TappedTransport(Taps& taps, std::shared_ptr<Transport> inner)
      : taps_(taps), inner_(std::move(inner)) {}

  absl::StatusOr<std::unique_ptr<Acceptor>> Listen(
      ListenRequest request) override {
    return inner_->Listen(std::move(request));
  }
  absl::StatusOr<std::unique_ptr<Connection>> Connect(
      const ConnectRequest& request) override {
    auto connection = inner_->Connect(request);
    if (!connection.ok()) return connection;
    return std::make_unique<TappedConnection>(taps_, *std::move(connection));
  }

 private:
  Taps& taps_;
  const std::shared_ptr<Transport> inner_;
};

void Taps::RegisterOn(const Context& context) {
  constexpr int kAboveShm = 1000;
  OrDie(context.transports().Register(
      "tapped", kAboveShm,
      std::make_shared<TappedTransport>(
          *this, OrDie(context.transports().Find("tcp")))));
}

std::vector<std::string> Taps::written() const {
  const std::lock_guard lock(mutex_);
  return written_;
}

}  // namespace tensorpipe_like::test
