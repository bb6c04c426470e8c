#include "tools/tpl/json_output.h"

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "tensorpipe_like/text.h"

namespace programs {
namespace {

using Json = nlohmann::ordered_json;

void Print(const Json& document) {
  // A peer's name need not be UTF-8.
  absl::PrintF("%s\n",
               document.dump(2, ' ', false, Json::error_handler_t::replace));
}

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
          {"detail", channel.detail},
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
  return {
      {"url", link.url},
      {"peer", link.pipe.peer_name},
      {"peer_identity", IdentityJson(link.pipe.peer_identity)},
      {"cipher", link.pipe.cipher},
      {"device", link.device},
      {"peer_device", link.peer_device},
      {"transport", link.pipe.transport},
      {"refused_transports", ListOf(link.pipe.refused_transports, RefusalJson)},
      {"channels", ListOf(link.pipe.sent.channels, ChannelJson)}};
}

Json EchoJson(const EchoReport& echo) {
  return {{"bytes", echo.bytes},
          {"channels", echo.channels},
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

}  // namespace

void PrintInfoJson(const HostReport& host) {
  Print({{"version", TPL_VERSION},
         {"transports", ListOf(host.transports, BackendJson)},
         {"cpu_channels", ListOf(host.cpu_channels, BackendJson)},
         {"cuda_channels", ListOf(host.cuda_channels, BackendJson)},
         {"device_types", ListOf(host.device_types, DeviceTypeJson)}});
}

void PrintPingJson(const LinkReport& link, const EchoReport& echo) {
  Json document = LinkJson(link);
  document["result"] = EchoJson(echo);
  Print(document);
}

void PrintBenchJson(const LinkReport& link, const std::vector<BenchRow>& rows) {
  Json document = LinkJson(link);
  document["results"] = ListOf(rows, RowJson);
  Print(document);
}

}  // namespace programs
