#ifndef TENSORPIPE_LIKE_TLS_KEYS_H_
#define TENSORPIPE_LIKE_TLS_KEYS_H_

#include <array>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "tensorpipe_like/credentials.h"
#include "tensorpipe_like/tls/openssl.h"
#include "tensorpipe_like/tls/tls_connection.h"

namespace tensorpipe_like::tls {

// What Credentials refer to: OpenSSL, set up for TLS 1.3 with one secret or
// certificate. It never changes, so any thread may use it.
class Keys {
 public:
  // The alert of a listener whose kind of credentials the peer does not have.
  static constexpr int kOtherKindAlert = SSL_AD_INSUFFICIENT_SECURITY;

  static absl::StatusOr<Credentials> FromSecret(std::string_view secret);

  // Errors name a part as `labels` does.
  static absl::StatusOr<Credentials> FromCertificates(
      const Certificates& pem, const Certificates& labels);

  // Null without credentials.
  static std::shared_ptr<const Keys> Of(const Credentials& credentials) {
    return credentials.keys_;
  }

  explicit Keys(Proof proof) : proof_(proof) {}
  ~Keys();

  Proof proof() const { return proof_; }

  // One end of a connection, which must not outlive this object.
  absl::StatusOr<SslPtr> NewEnd(Role role) const;

 private:
  static Credentials Wrap(std::shared_ptr<const Keys> keys);
  static const Keys& Behind(const SSL* ssl);

  absl::Status Start();
  absl::Status UseCertificates(const Certificates& pem,
                               const Certificates& labels);

  // OpenSSL's callbacks.
  static int CheckKind(SSL* ssl, int* alert, void* unused);
  static unsigned GiveKey(SSL* ssl, const char* identity, unsigned char* key,
                          unsigned room);

  const Proof proof_;
  Owned<SSL_CTX, &SSL_CTX_free> context_;
  std::array<unsigned char, 32> shared_key_ = {};
};

}  // namespace tensorpipe_like::tls

#endif  // TENSORPIPE_LIKE_TLS_KEYS_H_
