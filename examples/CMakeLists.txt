add_subdirectory(common)
add_subdirectory(checkpoint_sync)
add_subdirectory(ping_pong)
add_subdirectory(rpc_server)
