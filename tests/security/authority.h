#ifndef TESTS_SECURITY_AUTHORITY_H_
#define TESTS_SECURITY_AUTHORITY_H_

#include <string>

#include "tensorpipe_like/credentials.h"

namespace tensorpipe_like::test {

struct CertificateRequest {
  std::string common_name = "leaf";
  std::string names = "IP:127.0.0.1";  // As subjectAltName is written.
  std::string usage = {};              // As extendedKeyUsage is.
  int days = 1;                        // From two days ago, if negative.
  bool is_authority = false;
};

// A certificate authority that is made on the spot.
class Authority {
 public:
  explicit Authority(const std::string& name = "root");

  // One that this one vouches for. What it issues trusts the same root.
  Authority Intermediate() const;

  Certificates Issue(const CertificateRequest& request = {}) const;
  Credentials CredentialsFor(const CertificateRequest& request = {}) const;

  const std::string& root() const { return own_.authorities; }

 private:
  Certificates own_;
};

std::string WithPassphrase(const std::string& key);

}  // namespace tensorpipe_like::test

#endif  // TESTS_SECURITY_AUTHORITY_H_
