tpl_add_test(conformance_test NO_MAIN
  SOURCES close_test.cc conformance.cc contents_test.cc flow_test.cc
          interruption_test.cc
  LIBRARIES tpl_test_support
  FILTER -*LongConformance*)

# Some cases need over 8 GiB of memory.
add_test(NAME conformance_long_test
         COMMAND conformance_test --gtest_filter=*LongConformance*)
set_tests_properties(conformance_long_test PROPERTIES
  ENVIRONMENT "${TPL_TEST_ENVIRONMENT}" LABELS long RUN_SERIAL ON TIMEOUT 3600)
