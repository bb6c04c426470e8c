// Modules and launches.
#include <cstring>

#include "tests/cuda/sim/entry_point.h"
#include "tests/cuda/sim/grid.h"
#include "tests/cuda/sim/test_kernel.h"

namespace tensorpipe_like::sim {
namespace {

constexpr size_t kMaxSharedBytes = 48 << 10;

CUresult ModuleLoadData(Driver& driver, CUmodule* module, const void* image) {
  Context* context = nullptr;
  SIM_RETURN_IF_ERROR(driver.CurrentContext(context));
  SIM_RETURN_IF_ERROR(driver.CheckUnsafeCall());
  if (std::memcmp(image, &kFatbinMagic, sizeof(kFatbinMagic)) != 0) {
    return CUDA_ERROR_INVALID_IMAGE;
  }
  ++driver.stats.code_loads;
  // A GPU may do so, and then work that awaits the host is a deadlock.
  driver.streams.Drain(context->device);
  *module = driver.modules.Add({.device = context->device});
  return CUDA_SUCCESS;
}

CUresult ModuleGetFunction(Driver& driver, CUfunction* function,
                           CUmodule handle, const char* name) {
  Context* context = nullptr;
  SIM_RETURN_IF_ERROR(driver.CurrentContext(context));
  Module& module = driver.modules.Get(handle);
  if (module.device != context->device) return CUDA_ERROR_INVALID_HANDLE;
  const KernelProgram* program = FindKernelProgram(name);
  if (program == nullptr) return CUDA_ERROR_NOT_FOUND;
  ++driver.stats.code_loads;
  *function = driver.functions.Add({program, handle});
  module.functions.push_back(*function);
  return CUDA_SUCCESS;
}

CUresult ModuleUnload(Driver& driver, CUmodule handle) {
  const Module module = driver.modules.Remove(handle);
  if (ThisThread().current() != &driver.contexts[module.device]) {
    ReportInCall("missing guard: the module's context is not current");
  }
  for (const auto& [stream, position] : module.last_launches) {
    if (!position.Reached())
      ReportInCall("early free: a kernel of this module has yet to end");
  }
  for (CUfunction function : module.functions)
    driver.functions.Remove(function);
  ++driver.stats.blocking_frees;
  return CUDA_SUCCESS;
}

// Only `extra` says how large the caller takes the parameter to be.
const void* FindParameter(const KernelProgram& program, void** parameters,
                          void** extra) {
  if (extra == nullptr) return parameters == nullptr ? nullptr : parameters[0];
  const void* buffer = nullptr;
  size_t size = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
      size = *static_cast<size_t*>(extra[1]);
  }
  return parameters == nullptr && size == program.parameter_bytes ? buffer
                                                                  : nullptr;
}

CUresult LaunchKernel(Driver& driver, CUfunction handle, unsigned blocks,
                      unsigned blocks_y, unsigned blocks_z, unsigned threads,
                      unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, CUstream stream_handle,
                      void** parameters, void** extra) {
  std::shared_ptr<Stream> stream;
  SIM_RETURN_IF_ERROR(driver.FindGuardedStream(stream_handle, stream));
  const LoadedKernel& function = driver.functions.Get(handle);
  Module& module = driver.modules.Get(function.module);
  if (module.device != stream->device) return CUDA_ERROR_INVALID_HANDLE;
  if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1) {
    ReportInCall("launches of more than one dimension are not simulated");
  }
  const KernelProgram& program = *function.program;
  const void* parameter = FindParameter(program, parameters, extra);
  if (parameter == nullptr || blocks == 0 || blocks > INT32_MAX ||
      threads == 0 || threads > program.max_threads ||
      shared_bytes > kMaxSharedBytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }

  const auto grid = std::make_shared<Grid>(
      driver, stream->device, program, GridShape{blocks, threads, shared_bytes},
      parameter);
  grid->Rehearse();
  const std::vector<Piece> reads = grid->reads().TakeFootprint();
  const std::vector<Piece> writes = grid->writes().TakeFootprint();
  SIM_RETURN_IF_ERROR(driver.streams.Submit(
      *stream, {Work::Kind::kCopy, [grid] { grid->Run(); }},
      {.reads = reads, .writes = writes}));
  std::erase_if(module.last_launches,
                [](const auto& entry) { return entry.second.Reached(); });
  module.last_launches[stream->timeline.id] = EndOf(stream->queue);
  ++driver.stats.kernel_launches;
  return CUDA_SUCCESS;
}

}  // namespace

std::vector<EntryPoint> KernelEntryPoints() {
  return {
      SIM_ENTRY_POINT(ModuleLoadData),
      SIM_ENTRY_POINT(ModuleGetFunction),
      SIM_ENTRY_POINT(ModuleUnload),
      SIM_ENTRY_POINT(LaunchKernel),
  };
}

}  // namespace tensorpipe_like::sim
