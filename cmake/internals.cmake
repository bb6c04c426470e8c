# Makes tpl_internals, for tests that call more than the API. A shared library
# hides the rest, so they get an archive of its objects.
if(BUILD_SHARED_LIBS)
  add_library(tpl_internals STATIC EXCLUDE_FROM_ALL
    $<TARGET_OBJECTS:tensorpipe_like>
    $<$<TARGET_EXISTS:tpl_kernel_image>:$<TARGET_OBJECTS:tpl_kernel_image>>)
  set_target_properties(tpl_internals PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(tpl_internals
    PUBLIC tensorpipe_like PRIVATE tpl_libuv OpenSSL::SSL ${CMAKE_DL_LIBS})
else()
  add_library(tpl_internals ALIAS tensorpipe_like)
endif()
