#include "tools/tpl/json_output.h"

#include "absl/strings/str_format.h"
#include "examples/common/device_memory.h"
#include "nlohmann/json.hpp"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/version.h"

namespace programs {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& document) {
  // A peer's name need not be UTF-8.
  return document.dump(2, ' ', false, Json::error_handler_t::replace);
}

void Print(const Json& document) { absl::PrintF("%s\n", Dump(document)); }

template <typename Item, typename Convert>
Json ListOf(const std::vector<Item>& items, Convert convert) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(convert(item));
  return list;
}

Json BackendJson(const BackendReport& backend) {
  return {{"name", backend.name},
          {"priority", backend.priority},
          {"usable", backend.status.ok()},
          {"reason", tpl::MessageOf(backend.status)}};
}

Json DeviceTypeJson(const BackendReport& type) {
  Json object = BackendJson(type);
  object["devices"] = type.devices;
  return object;
}

Json RefusalJson(const tpl::RefusedTransport& refused) {
  return {{"name", refused.name}, {"reason", refused.reason}};
}

Json ChannelJson(const tpl::ChannelInfo& channel) {
  return {{"name", channel.name},
          {"source", channel.source.ToString()},
          {"target", channel.target.ToString()},
          {"usable", channel.usable},
          {"reason", channel.usable ? "" : channel.detail},
          {"remark", channel.usable ? channel.detail : ""},
          {"min_bytes", channel.min_bytes}};
}

Json IdentityJson(const tpl::PeerIdentity& identity) {
  if (identity.proof == tpl::Proof::kNone) return {{"proof", "none"}};
  if (identity.proof == tpl::Proof::kSecret) return {{"proof", "secret"}};
  return {{"proof", "certificate"},
          {"names", identity.names},
          {"subject", identity.subject},
          {"fingerprint", identity.fingerprint}};
}

Json LinkJson(const LinkReport& link) {
  const DeviceLabel own = DeviceLabel::Parse(link.device);
  const DeviceLabel peer = DeviceLabel::Parse(link.peer_device);
  return {
      {"url", link.url},
      {"peer", link.pipe.peer_name},
      {"peer_identity", IdentityJson(link.pipe.peer_identity)},
      {"cipher", link.pipe.cipher},
      {"device", own.device},
      {"device_name", own.name},
      {"peer_device", peer.device},
      {"peer_device_name", peer.name},
      {"transport", link.pipe.transport},
      {"refused_transports", ListOf(link.pipe.refused_transports, RefusalJson)},
      {"channels", ListOf(link.pipe.sent.channels, ChannelJson)}};
}

Json EchoJson(const EchoReport& echo) {
  return {{"bytes", echo.bytes},
          {"channels_used", echo.channels},
          {"round_trips", echo.count},
          {"round_trip_us",
           {{"min", absl::ToDoubleMicroseconds(echo.min)},
            {"median", absl::ToDoubleMicroseconds(echo.median)},
            {"p99", absl::ToDoubleMicroseconds(echo.p99)},
            {"max", absl::ToDoubleMicroseconds(echo.max)}}}};
}

Json RowJson(const BenchRow& row) {
  Json object = EchoJson(row.echo);
  object["bytes_per_second"] = row.bytes_per_second;
  return object;
}

Json SpeedJson(const Speed& speed) {
  return {{"bytes_per_second", speed.bytes_per_second},
          {"transport", speed.transport},
          {"channels_used", speed.channels}};
}

Json ComparisonJson(const Comparison& row) {
  Json object = {
      {"name", row.name},       {"bytes", row.bytes},
      {"tensors", row.tensors}, {"reason", tpl::MessageOf(row.status)},
      {"figure", nullptr},      {"ceiling", nullptr},
      {"share", nullptr},       {"target", row.target},
      {"met", nullptr}};
  if (!row.status.ok()) return object;
  object["figure"] = SpeedJson(row.figure);
  object["ceiling"] = SpeedJson(row.ceiling);
  object["ceiling"]["name"] = row.ceiling_name;
  object["share"] = row.share();
  if (row.met.has_value()) object["met"] = *row.met;
  return object;
}

Json CeilingsJson(const CeilingReport& report) {
  const DeviceLabel label = DeviceLabel::Parse(report.device);
  return {{"device", label.device},
          {"device_name", label.name},
          {"simulated", report.simulated},
          {"bytes", report.bytes},
          {"no_verdict", report.no_verdict},
          {"comparisons", ListOf(report.comparisons, ComparisonJson)}};
}

}  // namespace

void PrintInfoJson(const HostReport& host) {
  Print({{"version", TPL_VERSION_STRING},
         {"transports", ListOf(host.transports, BackendJson)},
         {"cpu_channels", ListOf(host.cpu_channels, BackendJson)},
         {"cuda_channels", ListOf(host.cuda_channels, BackendJson)},
         {"device_types", ListOf(host.device_types, DeviceTypeJson)},
         {"rdma_devices", host.rdma_devices}});
}

void PrintPingJson(const LinkReport& link, const EchoReport& echo) {
  Json document = LinkJson(link);
  document["result"] = EchoJson(echo);
  Print(document);
}

std::string SweepJson(const LinkReport& link,
                      const std::vector<BenchRow>& rows) {
  Json document = LinkJson(link);
  document["results"] = ListOf(rows, RowJson);
  return Dump(document);
}

void PrintBenchJson(const std::string& sweep_json,
                    const std::optional<CeilingReport>& ceilings) {
  Json document = Json::parse(sweep_json);
  if (ceilings.has_value()) document["ceilings"] = CeilingsJson(*ceilings);
  Print(document);
}

}  // namespace programs
