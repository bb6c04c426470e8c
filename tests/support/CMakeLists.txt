# It brings its own main(): use it with tpl_add_test(... NO_MAIN).
add_library(tpl_test_support STATIC
  connect.cc
  main.cc
  pattern.cc
  peer_process.cc
  status.cc
  test_buffer.cc
  two_sides.cc
  watchdog.cc
)
tpl_target_defaults(tpl_test_support)
target_link_libraries(tpl_test_support PUBLIC tensorpipe_like GTest::gtest ${CMAKE_DL_LIBS})

if(TPL_HAVE_UCX)
  target_compile_definitions(tpl_test_support PUBLIC TPL_TEST_HAVE_UCX)
endif()

# Gigabytes go through it, in debug builds too.
set_source_files_properties(pattern.cc PROPERTIES COMPILE_OPTIONS -O3)

tpl_add_test(support_test NO_MAIN
  SOURCES support_test.cc
  LIBRARIES tpl_test_support)
