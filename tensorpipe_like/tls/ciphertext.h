#ifndef TENSORPIPE_LIKE_TLS_CIPHERTEXT_H_
#define TENSORPIPE_LIKE_TLS_CIPHERTEXT_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tensorpipe_like/tls/openssl.h"
#include "tensorpipe_like/transport.h"

namespace tensorpipe_like::tls {

// OpenSSL's way to a connection. Its writes never block: they are gathered, so
// that many records share a call. Any trouble in reading looks to it like a
// lack of input, and is kept here.
class Ciphertext {
 public:
  explicit Ciphertext(Connection& connection) : connection_(connection) {}

  // This object must outlive `ssl`.
  absl::Status AttachTo(SSL& ssl);

  // Lets OpenSSL read a bounded amount, so that a peer cannot keep it busy
  // with records that hold no data.
  void StartReading() { budget_ = kBytesPerTurn; }

  void Queue(std::string_view bytes) { output_ += bytes; }
  size_t unsent() const { return output_.size() - sent_; }

  // Writes what the connection takes, and says whether that was all.
  bool Flush();

  // Throws the std::bad_alloc that could not pass through OpenSSL, if any.
  void RethrowOutOfMemory() const;

  const absl::Status& read_error() const { return read_error_; }
  const absl::Status& write_error() const { return write_error_; }
  bool has_sent() const { return has_sent_; }
  std::optional<char> first_byte() const { return first_byte_; }

  void Trim();

 private:
  static constexpr size_t kBytesPerTurn = size_t{1} << 20;

  static int OnRead(BIO* bio, char* data, size_t size, size_t* count);
  static int OnWrite(BIO* bio, const char* data, size_t size, size_t* count);

  size_t Read(Segment into);

  Connection& connection_;
  Owned<BIO_METHOD, &BIO_meth_free> method_;
  size_t budget_ = 0;
  std::optional<char> first_byte_;
  std::string output_;
  size_t sent_ = 0;  // Of `output_`.
  bool has_sent_ = false;
  absl::Status read_error_;
  absl::Status write_error_;
  bool had_memory_ = true;
};

}  // namespace tensorpipe_like::tls

#endif  // TENSORPIPE_LIKE_TLS_CIPHERTEXT_H_
