# TensorPipe's API, on the public API of tensorpipe_like.
add_library(tensorpipe_like_compat
  address_lookups.cc
  addresses.cc
  api.cc
  back_ends.cc
  context_core.cc
  device_rules.cc
  dispatcher.cc
  envelope.cc
  error_texts.cc
  errors.cc
  listener_core.cc
  pipe_core.cc
  registrations.cc
  twins.cc
)
add_library(tensorpipe_like::compat ALIAS tensorpipe_like_compat)
tpl_target_defaults(tensorpipe_like_compat)
target_include_directories(tensorpipe_like_compat PRIVATE include)
target_link_libraries(tensorpipe_like_compat PRIVATE tensorpipe_like)

# Its users get TensorPipe's headers only, and need no C++20.
set_target_properties(tensorpipe_like_compat PROPERTIES
  INTERFACE_COMPILE_FEATURES cxx_std_17
  INTERFACE_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(tensorpipe_like_compat PUBLIC Threads::Threads)
