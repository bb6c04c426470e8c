add_executable(tpl
  bare_copies.cc
  bare_ring.cc
  bench.cc
  ceiling_table.cc
  ceilings.cc
  echo_client.cc
  echo_server.cc
  info.cc
  json_output.cc
  main.cc
  ping.cc
  pipe_transfer.cc
  ring_link.cc
  run_in_child.cc
  serve.cc
  workbench.cc
)
tpl_target_defaults(tpl)
target_compile_definitions(tpl PRIVATE TPL_VERSION="${PROJECT_VERSION}")
target_link_libraries(tpl PRIVATE tpl_programs_common nlohmann_json::nlohmann_json)
