tpl_add_test(protocol_test
  SOURCES encoding_test.cc session_test.cc simulation.cc tls_stream_test.cc)
