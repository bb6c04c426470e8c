// Ownership and errors for OpenSSL's C interface.
#ifndef TENSORPIPE_LIKE_TLS_OPENSSL_H_
#define TENSORPIPE_LIKE_TLS_OPENSSL_H_

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <memory>
#include <string>

namespace tensorpipe_like::tls {

template <auto Free>
struct Freer {
  template <typename T>
  void operator()(T* object) const {
    Free(object);
  }
};

template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freer<Free>>;

using BioPtr = Owned<BIO, &BIO_free>;
using SslPtr = Owned<SSL, &SSL_free>;
using X509Ptr = Owned<X509, &X509_free>;

// The first error in this thread's queue.
struct OpenSslError {
  // Empties the queue, so that the program's own calls do not find it there.
  static OpenSslError Take() {
    const OpenSslError error = {ERR_peek_error()};
    ERR_clear_error();
    return error;
  }

  // One of SSL_R_*, or 0 if the error is not from libssl.
  int ssl_reason() const {
    return ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;
  }

  std::string ToString() const {
    const char* text = ERR_reason_error_string(code);
    return text == nullptr ? "an unknown error in OpenSSL" : text;
  }

  decltype(ERR_peek_error()) code = 0;
};

}  // namespace tensorpipe_like::tls

#endif  // TENSORPIPE_LIKE_TLS_OPENSSL_H_
