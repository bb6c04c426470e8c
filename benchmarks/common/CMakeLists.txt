# What the benchmarks share.
add_library(tpl_benchmarks_common STATIC loopback_socket.cc usage.cc)
tpl_target_defaults(tpl_benchmarks_common)
target_link_libraries(tpl_benchmarks_common PUBLIC tpl_programs_common)
