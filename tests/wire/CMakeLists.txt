tpl_add_test(wire_test NO_MAIN
  SOURCES codec.cc native_end.cc peer.cc script.cc shm_stream.cc socket_stream.cc
          tensorpipe_end.cc tls_stream.cc ucx_pieces_test.cc wire_test.cc
  LIBRARIES tpl_test_support tensorpipe_like::compat OpenSSL::SSL)
target_compile_definitions(wire_test PRIVATE TPL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(TPL_HAVE_CUDA)
  add_dependencies(wire_test tpl_sim_cuda)
endif()
