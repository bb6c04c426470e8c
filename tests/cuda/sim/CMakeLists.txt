# The kernels on the CPU. Each of their accesses is a few calls, so they are
# optimised in debug builds too.
add_library(tpl_sim_kernels OBJECT grid.cc kernel_memory.cc kernel_programs.cc)
tpl_target_defaults(tpl_sim_kernels)
target_compile_options(tpl_sim_kernels PRIVATE -O2)
target_link_libraries(tpl_sim_kernels PRIVATE tpl_cuda_headers)
set_target_properties(tpl_sim_kernels PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

# The simulated driver. It is never installed, and nothing links to it: tests
# find it through LD_LIBRARY_PATH.
add_library(tpl_sim_cuda MODULE
  access_log.cc address_space.cc copy_calls.cc device_calls.cc driver.cc
  engine.cc exports.cc kernel_calls.cc machine.cc memory_calls.cc
  order_checker.cc storage.cc stream_calls.cc streams.cc vmm_calls.cc)
tpl_target_defaults(tpl_sim_cuda)
target_link_libraries(tpl_sim_cuda PRIVATE tpl_sim_kernels tpl_cuda_headers Threads::Threads)
# Like the real one, it stays loaded after dlclose().
target_link_options(tpl_sim_cuda PRIVATE
  LINKER:-soname,libcuda.so.1 LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
set_target_properties(tpl_sim_cuda PROPERTIES
  OUTPUT_NAME cuda
  SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim-cuda
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)

# Most of their build time would go on the same headers, file after file.
set_target_properties(tpl_sim_cuda tpl_sim_kernels PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
foreach(target tpl_sim_cuda tpl_sim_kernels)
  # GCC takes included sources for headers.
  target_compile_options(${target} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endforeach()
