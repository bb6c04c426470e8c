add_executable(yardstick main.cc workload.cc)
tpl_target_defaults(yardstick)
target_link_libraries(yardstick PRIVATE tpl_programs_common)
