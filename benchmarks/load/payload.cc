#include "benchmarks/load/payload.h"

#include "absl/strings/str_cat.h"

namespace programs {
namespace {

// The first word of each such stretch is a stamp, as is the very last.
constexpr size_t kWordsPerStamp = (size_t{1} << 20) / sizeof(uint64_t);

uint64_t PatternAt(size_t index) { return (index + 1) * 0x9e3779b97f4a7c15; }

absl::Status WrongWord(size_t index) {
  return absl::DataLossError(
      absl::StrCat("a message arrived with wrong data in word ", index));
}

}  // namespace

Payload::Payload(const PayloadShape& shape)
    : words_(shape.tensors * shape.tensor_bytes / sizeof(uint64_t)) {
  const size_t tensor_words = shape.tensor_bytes / sizeof(uint64_t);
  for (int i = 0; i < shape.tensors; ++i) {
    message_.tensors.push_back(
        {.name = absl::StrCat("model.layers.", i / 100, ".mlp.experts.",
                              i % 100, ".weight"),
         .view = tpl::TensorView::Bytes(&words_[i * tensor_words],
                                        shape.tensor_bytes)});
  }
}

void Payload::Fill() {
  for (size_t i = 0; i < words_.size(); ++i) words_[i] = PatternAt(i);
}

void Payload::StampNext() {
  words_.back() = ++serial_;
  for (size_t i = 0; i < words_.size(); i += kWordsPerStamp) {
    words_[i] = serial_;
  }
}

absl::Status Payload::CheckNextStamp() {
  if (words_.back() != ++serial_) return WrongWord(words_.size() - 1);
  for (size_t i = 0; i < words_.size(); i += kWordsPerStamp) {
    if (words_[i] != serial_) return WrongWord(i);
  }
  return absl::OkStatus();
}

absl::Status Payload::CheckAll() const {
  for (size_t i = 0; i < words_.size(); ++i) {
    const bool is_stamp = i % kWordsPerStamp == 0 || i == words_.size() - 1;
    if (words_[i] != (is_stamp ? serial_ : PatternAt(i))) return WrongWord(i);
  }
  return absl::OkStatus();
}

}  // namespace programs
