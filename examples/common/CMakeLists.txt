# What the examples, the tool and the benchmarks share.
add_library(tpl_programs_common STATIC
  command_line.cc
  peer_process.cc
  timings.cc
  units.cc
)
tpl_target_defaults(tpl_programs_common)
target_link_libraries(tpl_programs_common PUBLIC tensorpipe_like)
