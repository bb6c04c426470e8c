# The files of v1 are never edited: a change that breaks them breaks users'
# programs too. API that is added later gets a sample in a new folder.
add_executable(frozen_api_test
  v1/back_ends_test.cc
  v1/credentials_test.cc
  v1/helpers_test.cc
  v1/lane_services_test.cc
  v1/pipes_test.cc
  v1/values_test.cc)
tpl_target_defaults(frozen_api_test)
target_compile_options(frozen_api_test PRIVATE -O0 -Werror)
target_link_libraries(frozen_api_test PRIVATE
  tensorpipe_like::tensorpipe_like tpl_dlpack GTest::gtest_main)
add_test(NAME frozen_api_test COMMAND frozen_api_test)
set_tests_properties(frozen_api_test PROPERTIES
  ENVIRONMENT "${TPL_TEST_ENVIRONMENT}" TIMEOUT 300)

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
foreach(check names sums)
  add_test(NAME frozen_${check}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py ${check})
endforeach()
