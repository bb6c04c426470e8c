add_executable(encryption bare_stream.cc main.cc)
tpl_target_defaults(encryption)
target_link_libraries(encryption PRIVATE tpl_benchmarks_common OpenSSL::SSL)
