tpl_add_test(security_test NO_MAIN
  SOURCES admission_test.cc authentication_test.cc authority.cc binding_test.cc
          credentials_test.cc encryption_test.cc
  LIBRARIES tpl_internals tpl_test_support OpenSSL::SSL)
