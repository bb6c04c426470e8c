#include "tests/wire/tensorpipe_end.h"

#include <future>

#include "gtest/gtest.h"

namespace tensorpipe_like::test::wire {

namespace tp = tensorpipe;

Verbs TensorPipeEnd::verbs() {
  return {
      {"tp-message", [this](Words w) { message_ = {codec_.Encode(w)}; }},
      {"tp-entry", [this](Words w) { AddEntry(w); }},
      {"TpConnect", [this](Words w) { Connect(codec_.Encode(w)); }},
      {"TpWrite",
       [this](Words) { pipe_->write(message_, [](const tp::Error&) {}); }},
      {"TpRead", [this](Words) { ExpectRead(); }},
  };
}

void TensorPipeEnd::Connect(const std::string& tcp_url) {
  context_ = std::make_unique<tp::Context>();
  context_->registerTransport(0, "uv", tp::transport::uv::create());
  context_->registerChannel(0, "basic", tp::channel::basic::create());
  pipe_ = context_->connect("uv" + tcp_url.substr(3));
}

void TensorPipeEnd::AddEntry(Words words) {
  std::string& data = data_.emplace_back(codec_.Encode(words.subspan(2)));
  const std::string metadata = codec_.Encode(words.subspan(1, 1));
  if (words[0] == "payload") {
    return message_.payloads.push_back({data.data(), data.size(), metadata});
  }
  message_.tensors.push_back(
      {tp::CpuBuffer{data.data()}, data.size(), {}, metadata});
  if (words[0] == "tensor-to-cpu") {
    message_.tensors.back().targetDevice = tp::Device(tp::kCpuDeviceType, 0);
  }
}

void TensorPipeEnd::ExpectRead() {
  const auto described = std::make_shared<std::promise<tp::Descriptor>>();
  std::future<tp::Descriptor> descriptor = described->get_future();
  pipe_->readDescriptor([described](const tp::Error& error, tp::Descriptor it) {
    EXPECT_FALSE(error) << error.what();
    described->set_value(std::move(it));
  });
  const tp::Descriptor found = descriptor.get();
  EXPECT_EQ(found.metadata, message_.metadata);
  ASSERT_EQ(found.payloads.size(), message_.payloads.size());
  ASSERT_EQ(found.tensors.size(), message_.tensors.size());

  std::deque<std::string> data;
  tp::Allocation allocation;
  for (size_t i = 0; i < found.payloads.size(); ++i) {
    EXPECT_EQ(found.payloads[i].metadata, message_.payloads[i].metadata);
    allocation.payloads.push_back(
        {data.emplace_back(found.payloads[i].length, '?').data()});
  }
  for (size_t i = 0; i < found.tensors.size(); ++i) {
    const tp::Descriptor::Tensor& tensor = found.tensors[i];
    EXPECT_EQ(tensor.metadata, message_.tensors[i].metadata);
    EXPECT_EQ(tensor.sourceDevice.type, tp::kCpuDeviceType);
    EXPECT_TRUE(tensor.targetDevice == message_.tensors[i].targetDevice);
    allocation.tensors.push_back(
        {tp::CpuBuffer{data.emplace_back(tensor.length, '?').data()}});
  }
  const auto finished = std::make_shared<std::promise<void>>();
  const std::future<void> end = finished->get_future();
  pipe_->read(allocation, [finished](const tp::Error& error) {
    EXPECT_FALSE(error) << error.what();
    finished->set_value();
  });
  end.wait();
  EXPECT_TRUE(std::equal(data.rbegin(), data.rend(), data_.rbegin()));
}

}  // namespace tensorpipe_like::test::wire
