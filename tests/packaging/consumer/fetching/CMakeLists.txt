cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

block()
  set(CMAKE_UNITY_BUILD OFF)
  set(ABSL_PROPAGATE_CXX_STD ON)
  add_subdirectory(${SOURCES}/absl absl EXCLUDE_FROM_ALL SYSTEM)
  add_subdirectory(${SOURCES}/libuv libuv EXCLUDE_FROM_ALL SYSTEM)
endblock()

include(FetchContent)
FetchContent_Declare(tensorpipe_like GIT_REPOSITORY ${URL} GIT_TAG main)
FetchContent_MakeAvailable(tensorpipe_like)

include(../programs.cmake)

# Fails if a folder or one below it builds anything but the libraries.
function(expect_only_libraries folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM targets tensorpipe_like tensorpipe_like_compat
    tpl_cuda_headers tpl_kernel_image tpl_libuv tpl_ucx_headers)
  if(targets)
    message(FATAL_ERROR "A subproject should not have the targets ${targets}")
  endif()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    expect_only_libraries(${child})
  endforeach()
endfunction()
expect_only_libraries(${tensorpipe_like_SOURCE_DIR})

if(DEFINED CACHE{absl_DIR})
  message(FATAL_ERROR "It looked for an Abseil, although this project has one")
endif()
