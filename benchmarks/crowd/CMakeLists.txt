add_executable(crowd main.cc usage.cc)
tpl_target_defaults(crowd)
target_link_libraries(crowd PRIVATE tpl_programs_common)
