add_executable(tpl
  bench.cc
  echo_client.cc
  echo_server.cc
  info.cc
  json_output.cc
  main.cc
  ping.cc
  serve.cc
)
tpl_target_defaults(tpl)
target_compile_definitions(tpl PRIVATE TPL_VERSION="${PROJECT_VERSION}")
target_link_libraries(tpl PRIVATE tpl_programs_common nlohmann_json::nlohmann_json)
