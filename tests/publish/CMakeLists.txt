tpl_add_test(publish_test NO_MAIN
  SOURCES chaos_test.cc copy_test.cc fleet.cc one_run_test.cc planner_test.cc
          publishing_test.cc relay_tree_test.cc restart_test.cc
  LIBRARIES tpl_internals tpl_random_views tpl_test_support)

add_executable(simulate_publishing EXCLUDE_FROM_ALL fleet.cc simulate_publishing.cc)
tpl_target_defaults(simulate_publishing)
target_link_libraries(simulate_publishing PRIVATE tpl_internals)
