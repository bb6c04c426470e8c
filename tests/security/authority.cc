#include "tests/security/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "gtest/gtest.h"
#include "tensorpipe_like/tls/certificate.h"
#include "tests/support/or_die.h"

namespace tensorpipe_like::test {
namespace {

constexpr int kSecondsPerDay = 24 * 60 * 60;

template <typename Write>
std::string Pem(Write write) {
  const tls::BioPtr bio(BIO_new(BIO_s_mem()));
  EXPECT_EQ(write(bio.get()), 1);
  char* text = nullptr;
  const auto size = BIO_get_mem_data(bio.get(), &text);
  return {text, static_cast<size_t>(size)};
}

void AddExtension(X509& certificate, int id, const std::string& value) {
  if (value.empty()) return;
  const tls::Owned<X509_EXTENSION, &X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, id, value.c_str()));
  ASSERT_NE(extension, nullptr) << value;
  X509_add_ext(&certificate, extension.get(), -1);
}

// With an empty `issuer` it signs itself.
Certificates Sign(const CertificateRequest& request,
                  const Certificates& issuer) {
  tls::KeyPtr key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  const tls::X509Ptr made(X509_new());
  X509_set_version(made.get(), X509_VERSION_3);
  X509_set_pubkey(made.get(), key.get());
  X509_gmtime_adj(X509_getm_notBefore(made.get()),
                  int64_t{-2} * kSecondsPerDay);
  X509_gmtime_adj(X509_getm_notAfter(made.get()),
                  int64_t{request.days} * kSecondsPerDay);
  X509_NAME* const subject = X509_get_subject_name(made.get());
  X509_NAME_add_entry_by_NID(
      subject, NID_commonName, MBSTRING_UTF8,
      reinterpret_cast<const unsigned char*>(request.common_name.c_str()), -1,
      -1, 0);
  AddExtension(*made, NID_subject_alt_name, request.names);
  AddExtension(*made, NID_ext_key_usage, request.usage);
  AddExtension(*made, NID_basic_constraints,
               request.is_authority ? "critical,CA:TRUE" : "CA:FALSE");

  const std::string key_pem = Pem([&](BIO* bio) {
    return PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0,
                                    nullptr, nullptr);
  });
  X509_set_issuer_name(made.get(), subject);
  if (!issuer.key.empty()) {
    const auto chain = OrDie(tls::ParseCertificates(issuer.certificate));
    X509_set_issuer_name(made.get(), X509_get_subject_name(chain[0].get()));
    key = OrDie(tls::ParsePrivateKey(issuer.key));
  }
  EXPECT_GT(X509_sign(made.get(), key.get(), nullptr), 0);
  const std::string pem =
      Pem([&](BIO* bio) { return PEM_write_bio_X509(bio, made.get()); });
  if (issuer.key.empty()) return {pem, key_pem, pem};
  const bool by_root = issuer.certificate == issuer.authorities;
  return {by_root ? pem : pem + issuer.certificate, key_pem,
          issuer.authorities};
}

}  // namespace

Authority::Authority(const std::string& name)
    : own_(Sign({.common_name = name, .names = "", .is_authority = true}, {})) {
}

Authority Authority::Intermediate() const {
  Authority next = *this;
  next.own_ =
      Issue({.common_name = "middle", .names = "", .is_authority = true});
  return next;
}

Certificates Authority::Issue(const CertificateRequest& request) const {
  return Sign(request, own_);
}

Credentials Authority::CredentialsFor(const CertificateRequest& request) const {
  return OrDie(Credentials::FromCertificates(Issue(request)));
}

std::string WithPassphrase(const std::string& key) {
  std::string passphrase = "open sesame";
  return Pem([&](BIO* bio) {
    return PEM_write_bio_PrivateKey(bio, OrDie(tls::ParsePrivateKey(key)).get(),
                                    EVP_aes_128_cbc(), nullptr, 0, nullptr,
                                    passphrase.data());
  });
}

}  // namespace tensorpipe_like::test
