#include "tests/cuda/sim/grid.h"

#include <span>
#include <string>

#include "tests/cuda/sim/driver.h"

namespace tensorpipe_like::sim {

void* GpuThread::promise_type::operator new(size_t size) {
  return Grid::Running().Frame(size);
}

Grid::Grid(const Driver& driver, int device, const KernelProgram& program,
           GridShape shape, const void* parameter)
    : program_(program),
      blocks_(shape.blocks),
      parameter_(static_cast<const char*>(parameter),
                 static_cast<const char*>(parameter) + program.parameter_bytes),
      reads_(driver, device, /*writes=*/false),
      writes_(driver, device, /*writes=*/true),
      threads_(shape.threads),
      shared_(shape.shared_bytes),
      shared_log_(shape.shared_bytes) {}

void* Grid::Frame(size_t size) {
  std::vector<std::max_align_t>& frame = threads_[thread_].frame;
  if (frame.size() * sizeof(frame[0]) < size)
    frame.resize(size / sizeof(frame[0]) + 1);
  return frame.data();
}

void Grid::RunBlocks(bool rehearsing) {
  running_ = this;
  rehearsing_ = rehearsing;
  // Backwards, since a GPU promises no order.
  for (block_ = blocks_; block_-- > 0;) RunBlock();
  running_ = nullptr;
}

void Grid::RunBlock() {
  first_phase_of_block_ = ++phase_;
  ThreadSlot* const slots = threads_.data();
  const uint32_t count = threads_.size();
  for (thread_ = 0; thread_ < count; ++thread_) {
    slots[thread_].state = program_.start(parameter_.data());
  }
  while (AllWait()) {
    ++phase_;
    for (thread_ = 0; thread_ < count; ++thread_) {
      slots[thread_].barrier = 0;
      slots[thread_].state.handle.resume();
    }
  }
  for (const ThreadSlot& slot : threads_) {
    if (slot.state.handle) slot.state.handle.destroy();
  }
}

bool Grid::AllWait() const {
  const int barrier = threads_.front().barrier;
  for (const ThreadSlot& slot : threads_) {
    if (slot.barrier != barrier) {
      ReportInCall("divergent barrier: not all threads of a block come to it");
    }
  }
  return barrier != 0;
}

void Grid::CheckShared(uint32_t offset, uint32_t size, bool writes) {
  const auto report = [&](const char* problem) {
    ReportInCall(std::string(problem) + ": thread " + std::to_string(thread_) +
                 (writes ? " writes" : " reads") + " shared memory at offset " +
                 std::to_string(offset));
  };
  if ((offset & (size - 1)) != 0) report("misaligned access");
  if (size_t{offset} + size > shared_.size()) report("out of bounds");
  const Touch now = {phase_, thread_};
  const auto races = [now](Touch other) {
    return other.phase == now.phase && other.thread != now.thread;
  };
  for (SharedByte& byte : std::span(shared_log_.data() + offset, size)) {
    if (races(byte.written) || (writes && races(byte.first_read)))
      report("missing barrier");
    if (writes) {
      byte.written = now;
    } else if (byte.written.phase < first_phase_of_block_) {
      report("uninitialised read");
    } else if (byte.first_read.phase != now.phase) {
      byte.first_read = now;
    }
  }
}

}  // namespace tensorpipe_like::sim
