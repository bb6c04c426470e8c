// Written against release 1.0, and never edited.
//
// Secrets and certificates.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "tensorpipe_like/unique_fd.h"
#include "tests/frozen/v1/common.h"

namespace frozen_v1 {
namespace {

// These were made for this file, and guard nothing. The certificate is its own
// authority, and is valid from the year 2000 to 9999.
constexpr const char* kSampleSecret = "not secret, but long enough";
constexpr const char* kSampleCertificate = R"(
-----BEGIN CERTIFICATE-----
MIIBYjCCAQigAwIBAgIUEgSEvgpLlzIBqN2JKb2s3tIq+f4wCgYIKoZIzj0EAwIw
ETEPMA0GA1UEAwwGc2FtcGxlMCAXDTAwMDEwMTAwMDAwMFoYDzk5OTkxMjMxMjM1
OTU5WjARMQ8wDQYDVQQDDAZzYW1wbGUwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNC
AAQbHqF7gcqzWlYnx9HqS+Mm9LBd485yc5jXR0hj4HIDqWnHcEHbDxHodvuRIjCu
GBo7ferago4X4ls8dQMOMzhSozwwOjAZBgNVHREEEjAQgg5zYW1wbGUuaW52YWxp
ZDAdBgNVHQ4EFgQUQ9c/8/G6xlkNVwysY/1h8GekGmEwCgYIKoZIzj0EAwIDSAAw
RQIgBqCuuBUXj5HLgrm0Qjb25DoR4zStjMs1O1aMYym3ILICIQDMlO0wH7k+Zt8B
iYnK/I+PFZOrgzWUkstu0Ic8wJlfZQ==
-----END CERTIFICATE-----
)";
constexpr const char* kSampleKey = R"(
-----BEGIN PRIVATE KEY-----
MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgmyq93QbwkRJWvfnI
KC/d/UhDXL32ow6BhnvRfufINqyhRANCAAQbHqF7gcqzWlYnx9HqS+Mm9LBd485y
c5jXR0hj4HIDqWnHcEHbDxHodvuRIjCuGBo7ferago4X4ls8dQMOMzhS
-----END PRIVATE KEY-----
)";

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view text) {
    EXPECT_EQ(write(fd_.get(), text.data(), text.size()), std::ssize(text));
  }

  std::string path() const {
    return "/proc/self/fd/" + std::to_string(fd_.get());
  }

 private:
  const tpl::UniqueFd fd_{memfd_create("sample", MFD_CLOEXEC)};
};

TEST(Credentials, Secrets) {
  EXPECT_EQ(tpl::Credentials().proof(), tpl::Proof::kNone);
  const MemoryFile file(kSampleSecret);
  Peers peers;
  peers.Join(
      "tcp://127.0.0.1:0",
      {.paths = {.require = {"tcp"}},
       .credentials = Must(tpl::Credentials::FromSecret(kSampleSecret))},
      {.credentials = Must(tpl::Credentials::FromSecretFile(file.path()))});
  EXPECT_EQ(peers.in.peer_identity().proof, tpl::Proof::kSecret);
  EXPECT_NE(peers.in.Describe().cipher, "");
  EXPECT_EQ(peers.Carry({.metadata = "hello"}).metadata, "hello");
}

TEST(Credentials, Certificates) {
  const tpl::Certificates pem = {.certificate = kSampleCertificate,
                                 .key = kSampleKey,
                                 .authorities = kSampleCertificate};
  const MemoryFile certificate(kSampleCertificate);
  const MemoryFile key(kSampleKey);
  Peers peers;
  peers.Join("shm://",
             {.credentials = Must(tpl::Credentials::FromCertificates(pem)),
              .allowed_peers = {"sample.invalid"}},
             {.credentials = Must(tpl::Credentials::FromCertificateFiles(
                  {certificate.path(), key.path(), certificate.path()})),
              .allowed_peers = {"sample.invalid"}});
  const tpl::PeerIdentity expected = {
      .proof = tpl::Proof::kCertificate,
      .names = {"sample.invalid"},
      .subject = "CN=sample",
      .fingerprint =
          "769da21bf3ad5d70ced22a87e3869854df3ee8709a90aaecde43b8fc1e663318"};
  const tpl::PeerIdentity identity = peers.out.peer_identity();
  EXPECT_EQ(identity.names, expected.names);
  EXPECT_EQ(identity.subject, expected.subject);
  EXPECT_EQ(identity.fingerprint, expected.fingerprint);
  EXPECT_EQ(identity.proof, expected.proof);
  EXPECT_TRUE(identity == peers.in.peer_identity());
  EXPECT_NE(identity.ToString(), "");
}

TEST(Credentials, FromEnvironment) {
  setenv("TPL_SECRET", kSampleSecret, 1);
  const auto credentials = tpl::Credentials::FromEnvironment();
  unsetenv("TPL_SECRET");
  EXPECT_EQ(Must(credentials).proof(), tpl::Proof::kSecret);
}

}  // namespace
}  // namespace frozen_v1
