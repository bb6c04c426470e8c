# What the examples, the tool and the benchmarks share.
add_library(tpl_programs_common STATIC
  command_line.cc
  device_memory.cc
  greeting.cc
  paths.cc
  peer_process.cc
  pipe_flags.cc
  run_in_child.cc
  stop_signal.cc
  test_pattern.cc
  timings.cc
  units.cc
)
tpl_target_defaults(tpl_programs_common)
target_link_libraries(tpl_programs_common PUBLIC tensorpipe_like)
