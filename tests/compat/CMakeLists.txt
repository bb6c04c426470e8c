# C++17 programs that know only TensorPipe's API. They are built against the
# layer and, to show that they describe the real thing, against TensorPipe.
function(tpl_use_cxx17 target)
  tpl_target_defaults(${target})
  target_compile_options(${target} PRIVATE -O0)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 17 COMPILE_FEATURES cxx_std_17 INTERFACE_COMPILE_FEATURES cxx_std_17)
endfunction()

function(tpl_add_tensorpipe_api_test name library)
  add_library(${name}_support STATIC echo_process.cc harness.cc main.cc)
  tpl_use_cxx17(${name}_support)
  target_link_libraries(${name}_support PUBLIC ${library} GTest::gtest)

  # names_test.cc comes first, so that it precedes every header in a unity build.
  add_executable(${name}
    names_test.cc closing_test.cc connecting_test.cc messages_test.cc misuse_test.cc
    rpc_agent.cc rpc_agent_test.cc)
  tpl_use_cxx17(${name})
  target_link_libraries(${name} PRIVATE ${name}_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${TPL_TEST_ENVIRONMENT}" TIMEOUT 900)
endfunction()

tpl_add_tensorpipe_api_test(compat_test tensorpipe_like::compat)

# An installed TensorPipe is not instrumented.
if(NOT TPL_SANITIZE)
  include(${PROJECT_SOURCE_DIR}/third_party/tensorpipe.cmake)
  if(TARGET TensorPipe::TensorPipe)
    tpl_add_tensorpipe_api_test(compat_test_on_tensorpipe TensorPipe::TensorPipe)
  elseif(DEFINED ENV{TPL_TEST_REQUIRE_TENSORPIPE})
    message(FATAL_ERROR "TPL_TEST_REQUIRE_TENSORPIPE is set, but TensorPipe is not installed")
  else()
    message(STATUS "TensorPipe is not installed, so tests/compat runs on the layer only")
  endif()

  add_test(NAME compat_headers_stand_alone
    COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER}
            -DHEADERS=${PROJECT_SOURCE_DIR}/tensorpipe_like/compat/include
            -P ${CMAKE_CURRENT_SOURCE_DIR}/headers_stand_alone.cmake)
endif()

# The rest is for the layer only, and uses the native API to look at it.
tpl_add_test(compat_differences_test NO_MAIN
  SOURCES faults_not_reproduced_test.cc native_peer_test.cc
  LIBRARIES compat_test_support)
if(TPL_HAVE_UCX)
  target_compile_definitions(compat_differences_test PRIVATE TPL_TEST_HAVE_UCX)
endif()

# Debian's TensorPipe has no CUDA.
if(TPL_HAVE_CUDA)
  tpl_add_test(compat_cuda_test NO_MAIN
    SOURCES cuda_test.cc harness.cc
    LIBRARIES tensorpipe_like::compat tpl_cuda_user_side)
  add_dependencies(compat_cuda_test tpl_sim_cuda)
endif()
