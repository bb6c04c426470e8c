#include "benchmarks/encryption/bare_stream.h"

#include <cstdio>
#include <cstring>
#include <utility>

#include "benchmarks/common/loopback_socket.h"
#include "tensorpipe_like/status_macros.h"

namespace programs {
namespace {

namespace tpl = tensorpipe_like;

// With OpenSSL's default of two calls for each record it would be slower.
constexpr size_t kReadAheadBytes = size_t{256} << 10;

// Nothing secret passes here.
unsigned FixedKey(SSL* /*ssl*/, const char* /*name*/, unsigned char* key,
                  unsigned /*room*/) {
  constexpr unsigned kKeyBytes = 32;
  std::memset(key, 1, kKeyBytes);
  return kKeyBytes;
}

absl::Status BareError() {
  return absl::UnavailableError("the bare stream failed");
}

}  // namespace

absl::StatusOr<BareStream> BareStream::Accept(const Announce& announce) {
  TPL_ASSIGN_OR_RETURN(tpl::UniqueFd socket, AcceptOnLoopback(announce));
  return Start(std::move(socket), true);
}

absl::StatusOr<BareStream> BareStream::Connect(const std::string& url) {
  TPL_ASSIGN_OR_RETURN(tpl::UniqueFd socket, ConnectToLoopback(url));
  return Start(std::move(socket), false);
}

absl::StatusOr<BareStream> BareStream::Start(tpl::UniqueFd socket,
                                             bool accepts) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(
      SSL_CTX_new(TLS_method()), &SSL_CTX_free);
  if (context == nullptr) return BareError();
  SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_read_ahead(context.get(), 1);
  SSL_CTX_set_default_read_buffer_len(context.get(), kReadAheadBytes);
  SSL_CTX_set_psk_server_callback(context.get(), &FixedKey);
  SSL_CTX_set_psk_client_callback(
      context.get(),
      [](SSL* ssl, const char* /*hint*/, char* name, unsigned name_room,
         unsigned char* key, unsigned key_room) {
        std::snprintf(name, name_room, "bare");
        return FixedKey(ssl, name, key, key_room);
      });

  BareStream stream;
  stream.socket_ = std::move(socket);
  stream.ssl_.reset(SSL_new(context.get()));
  SSL* const ssl = stream.ssl_.get();
  if (ssl == nullptr || SSL_set_fd(ssl, stream.socket_.get()) != 1 ||
      (accepts ? SSL_accept(ssl) : SSL_connect(ssl)) != 1) {
    return BareError();
  }
  return stream;
}

absl::Status BareStream::Write(const char* data, size_t size) const {
  size_t count = 0;
  return SSL_write_ex(ssl_.get(), data, size, &count) == 1 ? absl::OkStatus()
                                                           : BareError();
}

absl::Status BareStream::Read(char* data, size_t size) const {
  for (size_t done = 0, count = 0; done < size; done += count) {
    if (SSL_read_ex(ssl_.get(), data + done, size - done, &count) != 1)
      return BareError();
  }
  return absl::OkStatus();
}

}  // namespace programs
