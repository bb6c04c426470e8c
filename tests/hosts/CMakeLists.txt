tpl_add_test(hosts_test NO_MAIN
  SOURCES addresses_test.cc containers_test.cc descriptors_test.cc fork_test.cc
          network_test.cc sandbox.cc seccomp_test.cc signals_test.cc traffic.cc
  LIBRARIES tpl_internals tpl_test_support)
if(TPL_HAVE_CUDA)
  add_dependencies(hosts_test tpl_sim_cuda)
endif()
