add_executable(crowd main.cc)
tpl_target_defaults(crowd)
target_link_libraries(crowd PRIVATE tpl_benchmarks_common)
