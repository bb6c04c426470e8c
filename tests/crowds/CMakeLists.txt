add_library(tpl_test_holdings STATIC holdings.cc)
tpl_target_defaults(tpl_test_holdings)

tpl_add_test(crowds_test NO_MAIN
  SOURCES arrival_test.cc crowd.cc upkeep_test.cc
  LIBRARIES tpl_test_holdings tpl_test_support
  FILTER -*LongCrowd*)

# It starts 512 processes.
tpl_add_long_test(crowds_long_test crowds_test *LongCrowd*)
