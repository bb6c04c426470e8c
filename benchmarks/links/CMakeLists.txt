add_executable(links bare_stream.cc delay_relay.cc main.cc pipe_stream.cc)
tpl_target_defaults(links)
target_link_libraries(links PRIVATE tpl_benchmarks_common)
