# libFuzzer programs, which only the fuzz preset builds: see scripts/fuzz.
add_library(tpl_fuzz_target OBJECT target.cc)
tpl_target_defaults(tpl_fuzz_target)

function(tpl_add_fuzzer name)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc ${ARGN})
  tpl_target_defaults(${name}_fuzzer)
  target_link_libraries(${name}_fuzzer PRIVATE tpl_fuzz_target tensorpipe_like)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
endfunction()

tpl_add_fuzzer(frames frames_seeds.cc
  ../protocol/host_gpu.cc ../protocol/scripted_peer.cc ../protocol/simulation.cc)
tpl_add_fuzzer(ring)
