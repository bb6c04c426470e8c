"""What Pipe.describe() reports."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ._errors import Error


@dataclass(frozen=True)
class PeerIdentity:
    """What the handshake has verified. All but `proof` is from a certificate."""

    proof: Literal["none", "secret", "certificate"]
    names: list[str]
    subject: str
    fingerprint: str


@dataclass(frozen=True)
class ChannelInfo:
    """The result of trying one channel between two devices, and what it carried."""

    name: str
    source: str
    target: str
    usable: bool
    detail: str
    min_bytes: int
    transfers: int
    bytes: int


@dataclass(frozen=True)
class TrafficInfo:
    """One direction of a pipe. `inline_bytes` rode with their descriptors."""

    messages: int
    inline_bytes: int
    channels: list[ChannelInfo]
    pending_operations: int
    oldest_waits_for: str | None = None
    oldest_age: float | None = None


@dataclass(frozen=True)
class PipeInfo:
    """A pipe's paths and counters. str() gives them for people to read.

    `error` is None while the pipe is open, and then why it ended.
    `refused_transports` has the reason for each. `cipher` is empty if nothing
    is encrypted.
    """

    peer_name: str
    peer_address: str
    peer_identity: PeerIdentity
    peer_silence: float
    error: Error | None
    wire_version: int
    transport: str
    refused_transports: dict[str, str]
    cipher: str
    sent: TrafficInfo
    received: TrafficInfo
    unreceived_messages: int
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def pipe_info(fields: dict[str, Any]) -> PipeInfo:
    for direction in ("sent", "received"):
        traffic = fields[direction]
        traffic["channels"] = [ChannelInfo(**each) for each in traffic["channels"]]
        fields[direction] = TrafficInfo(**traffic)
    fields["peer_identity"] = PeerIdentity(**fields["peer_identity"])
    return PipeInfo(**fields)
