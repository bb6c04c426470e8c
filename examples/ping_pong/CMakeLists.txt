add_executable(ping_pong main.cc)
tpl_target_defaults(ping_pong)
target_link_libraries(ping_pong PRIVATE tpl_programs_common)
