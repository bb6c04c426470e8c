#include "tests/support/test_buffer.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "tensorpipe_like/device_type.h"
#include "tensorpipe_like/errors.h"
#include "tests/cuda/sim/control.h"
#include "tests/support/or_die.h"
#include "tests/support/pattern.h"

namespace tensorpipe_like::test {

// Writes and checks patterns in one device's memory.
class PatternAccess {
 public:
  PatternAccess(const Context& context, Device device) : device_(device) {
    if (device.is_cpu()) return;
    const auto type = OrDie(context.device_types().Find(device.type()));
    staging_ = OrDie(type->AllocateStaging(device, kStagingBytes));
    queue_ = OrDie(type->NewCopyQueue(device));
  }

  void Fill(char* data, size_t size, uint64_t seed, size_t position = 0) {
    if (device_.is_cpu()) return FillPattern(data, size, seed, position);
    const std::lock_guard lock(mutex_);
    for (size_t done = 0; done < size; done += kStagingBytes) {
      const size_t step = std::min(kStagingBytes, size - done);
      FillPattern(staging(), step, seed, position + done);
      CopyAndWait(device_, Device::Cpu(), {data + done, staging(), step});
    }
  }

  absl::Status Check(const char* data, size_t size, uint64_t seed,
                     size_t position = 0) {
    if (device_.is_cpu()) return CheckPattern(data, size, seed, position);
    const std::lock_guard lock(mutex_);
    absl::Status status;
    for (size_t done = 0; done < size && status.ok(); done += kStagingBytes) {
      const size_t step = std::min(kStagingBytes, size - done);
      CopyAndWait(Device::Cpu(), device_, {staging(), data + done, step});
      status = CheckPattern(staging(), step, seed, position + done);
    }
    return status;
  }

  void Write(char* data, const std::string& bytes) {
    if (device_.is_cpu())
      return static_cast<void>(bytes.copy(data, bytes.size()));
    const std::lock_guard lock(mutex_);
    for (size_t done = 0; done < bytes.size(); done += kStagingBytes) {
      const size_t step = bytes.copy(staging(), kStagingBytes, done);
      CopyAndWait(device_, Device::Cpu(), {data + done, staging(), step});
    }
  }

  std::string Read(const char* data, size_t size) {
    if (device_.is_cpu()) return {data, size};
    const std::lock_guard lock(mutex_);
    std::string bytes;
    while (bytes.size() < size) {
      const size_t step = std::min(kStagingBytes, size - bytes.size());
      CopyAndWait(Device::Cpu(), device_,
                  {staging(), data + bytes.size(), step});
      bytes.append(staging(), step);
    }
    return bytes;
  }

 private:
  static constexpr size_t kStagingBytes = 2 * kMiB;

  char* staging() const { return static_cast<char*>(staging_.get()); }

  void CopyAndWait(Device to, Device from, const Copy& copy) {
    const auto fence =
        OrDie(queue_->Enqueue({.to = to, .from = from, .copies = {&copy, 1}}));
    while (!OrDie(fence->Reached())) std::this_thread::yield();
  }

  const Device device_;
  std::mutex mutex_;
  std::shared_ptr<void> staging_;
  std::unique_ptr<CopyQueue> queue_;
};

namespace {

constexpr size_t kCanaryBytes = 64;
constexpr uint64_t kCanarySeed = 0xca9a27;

}  // namespace

void TestBuffer::Fill(uint64_t seed) const {
  access_->Fill(data_, size_, seed);
}

void TestBuffer::Write(const std::string& bytes) const {
  access_->Write(data_, bytes);
}

std::string TestBuffer::Read() const { return access_->Read(data_, size_); }

absl::Status TestBuffer::Holds(uint64_t seed) const {
  for (const char* canary : {data_ - kCanaryBytes, data_ + size_}) {
    const absl::Status intact =
        access_->Check(canary, kCanaryBytes, kCanarySeed);
    if (!intact.ok()) {
      return Annotate(intact, canary < data_ ? "a write before the buffer"
                                             : "a write after the buffer");
    }
  }
  return access_->Check(data_, size_, seed);
}

TestMemory::TestMemory(const Context& context, Device device, Sharing sharing)
    : context_(context),
      device_(device.WithIndex(device.index().value_or(0))),
      sharing_(sharing),
      access_(std::make_shared<PatternAccess>(context, device_)) {}

TestBuffer TestMemory::New(size_t size, uint64_t seed,
                           size_t misalignment) const {
  const Context none;
  return NewSharedBy(sharing_ == Sharing::kShared ? context_ : none, size, seed,
                     misalignment);
}

TestBuffer TestMemory::NewSharedBy(const Context& sharer, size_t size,
                                   uint64_t seed, size_t misalignment) const {
  const size_t offset = kCanaryBytes + misalignment;
  const size_t bytes = offset + size + kCanaryBytes;
  TestBuffer buffer;
  buffer.access_ = access_;
  buffer.allocation_ =
      sharer.Allocate(device_, std::max(bytes, kMiB)).value_or(nullptr);
  if (buffer.allocation_ == nullptr) {
    buffer.allocation_ =
        OrDie(OrDie(context_.device_types().Find(device_.type()))
                  ->Allocate(device_, bytes));
  }
  buffer.device_ = device_;
  buffer.data_ = static_cast<char*>(buffer.allocation_.get()) + offset;
  buffer.size_ = size;
  access_->Fill(buffer.data_ - kCanaryBytes, kCanaryBytes, kCanarySeed);
  access_->Fill(buffer.data_ + size, kCanaryBytes, kCanarySeed);
  buffer.Fill(seed);
  return buffer;
}

void TestMemory::Fill(const TensorView& view, uint64_t seed,
                      size_t position) const {
  access_->Fill(static_cast<char*>(view.data), view.byte_size(), seed,
                position);
}

absl::Status TestMemory::Holds(const TensorView& view, uint64_t seed,
                               size_t position) const {
  if (view.device.type() != device_.type()) {
    return absl::InvalidArgumentError("the view is on " +
                                      view.device.ToString() + ", not on " +
                                      device_.ToString());
  }
  return access_->Check(static_cast<const char*>(view.data), view.byte_size(),
                        seed, position);
}

absl::Status CudaAvailability() {
  const Context context = OrDie(Context::Create());
  const auto type = context.device_types().Find("cuda");
  if (!type.ok()) return type.status();
  const auto devices = (*type)->ListDevices();
  if (!devices.ok()) return devices.status();
  return devices->empty() ? absl::NotFoundError("there is no GPU")
                          : absl::OkStatus();
}

void AllowStaleGpuReads(bool allow) {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) return;
  const auto* control =
      static_cast<const sim::Control*>(dlsym(driver, sim::kControlSymbol));
  if (control != nullptr) control->allow_stale_reads(allow);
}

bool CudaIsRequired() {
  return std::getenv("TPL_TEST_REQUIRE_CUDA") != nullptr;
}

}  // namespace tensorpipe_like::test
