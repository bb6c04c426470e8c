add_executable(strides main.cc)
tpl_target_defaults(strides)
target_link_libraries(strides PRIVATE tpl_programs_common)
