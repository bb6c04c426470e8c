#include "tensorpipe_like/publish/protocol.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensorpipe_like/backend/wire.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::publish {

namespace {

constexpr std::string_view kProtocol = "tpl-publish/1";

void PutField(uint64_t number, WireWriter& out) { out.Number(number); }
void PutField(const std::string& text, WireWriter& out) { out.Bytes(text); }
void GetField(WireReader& in, uint64_t& number) { number = in.Number(); }
void GetField(WireReader& in, std::string& text) { text = in.Bytes(); }

template <typename Struct>
void PutFields(const Struct& value, WireWriter& out) {
  std::apply([&](const auto&... field) { (PutField(field, out), ...); },
             Struct::Fields(value));
}

template <typename Struct>
Struct GetFields(WireReader& in) {
  Struct value;
  std::apply([&](auto&... field) { (GetField(in, field), ...); },
             Struct::Fields(value));
  return value;
}

template <size_t kKind = 0>
Request::Body GetBody(size_t kind, WireReader& in) {
  if constexpr (kKind + 1 < std::variant_size_v<Request::Body>) {
    if (kind != kKind) return GetBody<kKind + 1>(kind, in);
  }
  return GetFields<std::variant_alternative_t<kKind, Request::Body>>(in);
}

int64_t GetCoordinate(WireReader& in) {
  return static_cast<int64_t>(in.NumberUpTo(kMaxCoordinate - 1));
}

void PutBox(const Box& box, WireWriter& out) {
  out.Number(box.shape.size());
  for (size_t axis = 0; axis < box.shape.size(); ++axis)
    out.Number(box.offset[axis], box.shape[axis]);
}

Box GetBox(WireReader& in) {
  Box box;
  for (size_t left = in.NumberUpTo(kMaxRank); left > 0; --left) {
    box.offset.push_back(GetCoordinate(in));
    box.shape.push_back(GetCoordinate(in));
  }
  return box;
}

// By their encoding.
using Extents = std::map<std::string_view, std::shared_ptr<const Extent>>;

// `bytes` is all that `in` reads.
std::shared_ptr<const Extent> GetExtent(WireReader& in, std::string_view bytes,
                                        Extents& known) {
  bytes.remove_prefix(bytes.size() - in.remaining());
  Outline outline;
  outline.dtype.code = static_cast<DType::Code>(in.NumberUpTo(0xff));
  outline.dtype.bits = in.NumberUpTo(0xff);
  outline.dtype.lanes = in.NumberUpTo(0xffff);
  outline.box = GetBox(in);
  for (size_t axis = 0; axis < outline.box.shape.size(); ++axis) {
    outline.global_shape.push_back(
        static_cast<int64_t>(in.NumberUpTo(kMaxCoordinate)) - 1);
  }
  bytes.remove_suffix(in.remaining());
  std::shared_ptr<const Extent>& extent = known[bytes];
  if (extent == nullptr) {
    if (!ByteSize(outline.dtype, outline.box.shape).ok()) in.Reject();
    extent = std::make_shared<Extent>(outline);
  }
  return extent;
}

template <typename T>
absl::StatusOr<T> IfWellFormed(const WireReader& in, T value,
                               const char* what) {
  if (!in.ok() || in.remaining() > 0) return Malformed(what);
  return value;
}

}  // namespace

absl::Status Malformed(std::string_view what) {
  return MakeError(absl::StatusCode::kDataLoss, Cause::kPeerFaulty,
                   "the peer sent a malformed " + std::string(what) +
                       ", and may not be a publisher or subscriber of this "
                       "release");
}

std::string Encode(const Request& request) {
  WireWriter out;
  out.Bytes(kProtocol).Number(request.number, request.body.index());
  std::visit([&out](const auto& body) { PutFields(body, out); }, request.body);
  return std::string(out.view());
}

absl::StatusOr<Request> DecodeRequest(std::string_view bytes) {
  WireReader in(bytes);
  if (in.Bytes() != kProtocol) in.Reject();
  const uint64_t number = in.Number();
  const size_t kind = in.NumberUpTo(std::variant_size_v<Request::Body> - 1);
  Request request = {number, GetBody(kind, in)};
  return IfWellFormed(in, std::move(request), "request");
}

std::string Encode(const Reply& reply) {
  WireWriter out;
  out.Bytes(kProtocol).Number(reply.number, reply.body.status().code());
  std::string bytes(out.view());
  bytes += reply.body.ok() ? *reply.body : MessageOf(reply.body.status());
  return bytes;
}

absl::StatusOr<Reply> DecodeReply(std::string_view bytes) {
  using Code = absl::StatusCode;
  WireReader in(bytes);
  if (in.Bytes() != kProtocol) in.Reject();
  const uint64_t number = in.Number();
  auto code = static_cast<Code>(in.NumberUpTo(0xff));
  if (!in.ok()) return Malformed("reply");
  if (code == Code::kOk) return Reply{number, std::string(in.Rest())};
  // The others would pose as this end's timeout, or as a broken link.
  if (code != Code::kNotFound && code != Code::kInvalidArgument &&
      code != Code::kResourceExhausted) {
    code = Code::kFailedPrecondition;
  }
  return Reply{number, absl::Status(code, Printable(in.Rest()))};
}

std::string Encode(const Listing& listing) {
  WireWriter out;
  PutFields(listing.lineage, out);
  out.Number(listing.now);
  for (const Version& each : listing.versions) PutFields(each, out);
  return std::string(out.view());
}

absl::StatusOr<Listing> DecodeListing(std::string_view bytes) {
  WireReader in(bytes);
  Listing listing = {GetFields<Lineage>(in), in.Number()};
  Versions& versions = listing.versions;
  while (in.remaining() > 0) {
    auto next = GetFields<Version>(in);
    if (!versions.empty() && next.version <= versions.back().version)
      in.Reject();
    versions.push_back(std::move(next));
  }
  return IfWellFormed(in, std::move(listing), "list of versions");
}

std::string Encode(const Source& source) {
  WireWriter out;
  PutFields(source, out);
  return std::string(out.view());
}

absl::StatusOr<Source> DecodeSource(std::string_view bytes) {
  WireReader in(bytes);
  auto source = GetFields<Source>(in);
  return IfWellFormed(in, std::move(source), "source");
}

std::string Encode(const Catalog& catalog) {
  WireWriter out;
  for (const auto& [name, extent, origin, block, start] : catalog) {
    const auto& [dtype, box, global_shape] = *extent;
    out.Bytes(name).Number(dtype.code, dtype.bits, dtype.lanes);
    PutBox(box, out);
    for (const int64_t size : global_shape) out.Number(size + 1);
    out.Number(origin, block, start);
  }
  return std::string(out.view());
}

absl::StatusOr<Catalog> DecodeCatalog(std::string_view bytes) {
  WireReader in(bytes);
  Catalog catalog;
  Extents extents;
  while (in.remaining() > 0 && catalog.size() < kMaxShards) {
    Entry& entry = catalog.emplace_back();
    entry.name = in.Bytes();
    entry.extent = GetExtent(in, bytes, extents);
    entry.origin = in.NumberUpTo(catalog.size() - 1);
    entry.block = in.Number();
    entry.start = in.Number();
    const Extent &own = *entry.extent, &origin = *catalog[entry.origin].extent;
    if (origin.dtype != own.dtype || origin.box.shape != own.box.shape)
      in.Reject();
  }
  return IfWellFormed(in, std::move(catalog), "catalog");
}

std::string Encode(const Piece& piece) {
  WireWriter out;
  out.Number(piece.shard);
  PutBox(piece.box, out);
  out.Number(piece.blocks.size());
  if (piece.axis.has_value()) out.Number(*piece.axis);
  for (const int64_t block : piece.blocks) out.Number(block);
  return std::string(out.view());
}

absl::StatusOr<std::vector<TensorView>> DecodePieces(
    std::string_view bytes, const std::vector<TensorView>& shards) {
  WireReader in(bytes);
  std::vector<TensorView> views;
  while (in.remaining() > 0 && views.size() < kMaxShards) {
    Piece piece = {.shard = in.Number(), .box = GetBox(in)};
    piece.blocks.resize(in.NumberUpTo(in.remaining()));
    if (!piece.blocks.empty()) piece.axis = in.Number();
    for (int64_t& block : piece.blocks) block = GetCoordinate(in);
    if (piece.shard >= shards.size()) return Malformed("piece");
    absl::StatusOr<TensorView> view = ViewOf(piece, shards[piece.shard]);
    if (!view.ok()) return Malformed("piece");
    views.push_back(*std::move(view));
  }
  return IfWellFormed(in, std::move(views), "list of pieces");
}

uint64_t BytesOf(const Chunk& chunk) {
  uint64_t bytes = 0;
  for (const Tensor& piece : chunk) bytes += piece.view.byte_size();
  return bytes;
}

size_t ChunkBytes(size_t total_bytes) {
  return std::clamp(total_bytes / 256, size_t{256} << 10, size_t{16} << 20);
}

std::vector<Chunk> IntoChunks(std::vector<TensorView> pieces) {
  constexpr size_t kMostPieces = 4096;
  size_t total = 0;
  for (const TensorView& piece : pieces) total += piece.byte_size();
  const size_t most_bytes = ChunkBytes(total);

  std::vector<Chunk> chunks;
  size_t bytes = 0;
  for (TensorView& piece : pieces) {
    const size_t size = piece.byte_size();
    bytes += size;
    if (chunks.empty() || bytes > most_bytes ||
        chunks.back().size() == kMostPieces) {
      bytes = size;
      chunks.push_back({{absl::StrCat(chunks.size()), std::move(piece)}});
    } else {
      chunks.back().push_back({.view = std::move(piece)});
    }
  }
  return chunks;
}

}  // namespace tensorpipe_like::publish
