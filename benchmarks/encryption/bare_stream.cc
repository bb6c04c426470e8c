#include "benchmarks/encryption/bare_stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "tensorpipe_like/errors.h"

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

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(port),
          .sin_addr = {htonl(INADDR_LOOPBACK)},
          .sin_zero = {}};
}

absl::Status BareError() {
  return absl::UnavailableError("the bare stream failed");
}

}  // namespace

absl::StatusOr<BareStream> BareStream::Accept(const Announce& announce) {
  const tpl::UniqueFd door(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = Loopback(0);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(door.get(), generic, size) != 0 || listen(door.get(), 1) != 0 ||
      getsockname(door.get(), generic, &size) != 0) {
    return tpl::ErrnoError(errno, "cannot listen");
  }
  announce(std::to_string(ntohs(address.sin_port)));
  return Start(tpl::UniqueFd(accept(door.get(), nullptr, nullptr)), true);
}

absl::StatusOr<BareStream> BareStream::Connect(const std::string& port) {
  tpl::UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address = Loopback(std::stoi(port));
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address),
              sizeof address) != 0) {
    return tpl::ErrnoError(errno, "cannot connect");
  }
  return Start(std::move(fd), false);
}

absl::StatusOr<BareStream> BareStream::Start(tpl::UniqueFd socket,
                                             bool accepts) {
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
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
