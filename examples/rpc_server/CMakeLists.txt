add_executable(rpc_server client.cc event_loop.cc main.cc server.cc service.cc)
tpl_target_defaults(rpc_server)
target_link_libraries(rpc_server PRIVATE tpl_programs_common tpl_libuv)
