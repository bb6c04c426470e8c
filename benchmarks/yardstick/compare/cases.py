"""What is measured, and by whom."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

LINKS = {"local": "Same host", "tcp": "TCP", "tls": "TLS"}

OURS, BARE = "tensorpipe_like", "Bare code"
COMPAT = "Its TensorPipe API"  # TensorPipe's program, built against this library.
UCX, OPEN_MPI, TENSORPIPE = "UCX", "Open MPI", "TensorPipe"
NIXL, MOONCAKE, GLOO, RPC = "NIXL", "Mooncake", "Gloo", "PyTorch RPC"
RAY, STREAMS = "Ray's store", "asyncio streams"

MESSAGE_PEERS = (UCX, OPEN_MPI, TENSORPIPE)
JOB_PEERS = (NIXL, MOONCAKE, GLOO, RPC, RAY, STREAMS)
PEERS = (*MESSAGE_PEERS, *JOB_PEERS)
ROLES = (OURS, COMPAT, *PEERS, BARE)

# UCX's default segments are small, and make it several times slower over TCP.
UCX_TCP_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "512k", "UCX_TCP_RX_SEG_SIZE": "512k"}


def format_size(size: int) -> str:
    for unit, name in (MIB, "MiB"), (KIB, "KiB"):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


@dataclass(frozen=True)
class Message:
    """A workload of the C++ programs."""

    pattern: str
    tensor_bytes: int
    tensors: int = 1
    is_tabled: bool = True

    @property
    def name(self) -> str:
        count = f"{self.tensors}x" if self.tensors > 1 else ""
        size = format_size(self.tensor_bytes).replace(" ", "")
        return f"messages/{self.pattern}-{count}{size}"

    @property
    def is_plotted(self) -> bool:
        return self.pattern == "echo" and self.tensors == 1

    @property
    def label(self) -> str:
        count = f"{self.tensors:,} x " if self.tensors > 1 else ""
        return f"{self.pattern} {count}{format_size(self.tensor_bytes)}"


@dataclass(frozen=True)
class Job:
    """A workload of the package `jobs`."""

    name: str
    label: str


Case = Union[Message, Job]

_CASES: list[Case] = [
    *(Message("echo", size) for size in (8, 4 * KIB, 64 * KIB, MIB, 64 * MIB)),
    Message("echo", 4 * KIB, 1000),
    Message("stream", 64),
    Message("stream", MIB),
    # These fill the widest gaps of the plot.
    *(Message("echo", size, is_tabled=False) for size in (256, 8 * MIB)),
    Job("jobs/weights-to-one", "GPT-2 to one receiver"),
    Job("jobs/weights-to-four", "GPT-2 to four"),
    Job("jobs/small-tensors", "2,000 tensors of 16 KiB"),
    Job("jobs/paged-cache", "Paged KV cache"),
    Job("jobs/round-trip", "Round trip of 64 B"),
    Job("jobs/pipeline", "Pipeline step"),
    Job("jobs/ray-actors", "GPT-2 between Ray actors"),
    Job("jobs/asyncio-echo", "asyncio echo"),
]
CASES = {case.name: case for case in _CASES}
