#include "tensorpipe_like/pipe_info.h"

#include <ostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like {
namespace {

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  auto value = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; value >= 1024; value /= 1024) ++unit;
  return absl::StrFormat("%.4g %ciB", value, *unit);
}

std::string DescribeChannel(const ChannelInfo& channel) {
  if (!channel.usable) return absl::StrCat("refused: ", channel.detail);
  std::string text = "ready";
  if (channel.min_bytes > 0) {
    absl::StrAppend(&text, " for tensors from ",
                    FormatBytes(channel.min_bytes));
  }
  if (!channel.detail.empty())
    absl::StrAppend(&text, " (", channel.detail, ")");
  return text;
}

void AppendTraffic(std::string& text, const char* direction,
                   const TrafficInfo& traffic) {
  absl::StrAppendFormat(
      &text, "  %-10s messages: %d, inline: %s, pending: %d\n", direction,
      traffic.messages, FormatBytes(traffic.inline_bytes),
      traffic.pending_operations);
  for (const ChannelInfo& channel : traffic.channels) {
    absl::StrAppendFormat(&text, "    %s -> %s  %-5s  %s",
                          channel.source.ToString(), channel.target.ToString(),
                          channel.name, DescribeChannel(channel));
    if (channel.transfers > 0) {
      absl::StrAppend(&text, "; carried ", FormatBytes(channel.bytes));
    }
    text += '\n';
  }
}

}  // namespace

std::string PipeInfo::ToString() const {
  std::string text = absl::StrFormat("pipe to %s at %s: %s\n", Quote(peer_name),
                                     Printable(peer_address),
                                     state.ok() ? "open" : MessageOf(state));
  absl::StrAppendFormat(&text, "  transport  %s, wire version %d\n", transport,
                        wire_version);
  for (const RefusedTransport& refused : refused_transports) {
    absl::StrAppend(&text, "    ", refused.name, "  refused: ", refused.reason,
                    "\n");
  }
  AppendTraffic(text, "sent", sent);
  AppendTraffic(text, "received", received);
  return text;
}

std::ostream& operator<<(std::ostream& out, const PipeInfo& info) {
  return out << info.ToString();
}

}  // namespace tensorpipe_like
