# Apart, for its test.
add_library(tpl_ring_link STATIC ring_link.cc)
tpl_target_defaults(tpl_ring_link)
target_link_libraries(tpl_ring_link PUBLIC tensorpipe_like)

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
  serve.cc
  workbench.cc
)
tpl_target_defaults(tpl)
target_link_libraries(tpl PRIVATE tpl_programs_common tpl_ring_link nlohmann_json::nlohmann_json)

if(TPL_INSTALL)
  # $ORIGIN is for the libraries, and they are not beside the tool.
  get_property(rpath TARGET tpl PROPERTY INSTALL_RPATH)
  list(REMOVE_ITEM rpath $ORIGIN)
  if(BUILD_SHARED_LIBS)
    file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    list(PREPEND rpath $ORIGIN/${libraries})
  endif()
  set_target_properties(tpl PROPERTIES INSTALL_RPATH "${rpath}")
  # Whoever builds only the libraries can still install them.
  install(TARGETS tpl OPTIONAL)
endif()
