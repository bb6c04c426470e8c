"""What is measured, by whom, and the marks that the library is held to."""

from __future__ import annotations

from dataclasses import dataclass

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

LINKS = {"local": "Same host", "tcp": "TCP on loopback"}

OURS, BARE = "tensorpipe_like", "Bare code"
UCX, OPEN_MPI, TENSORPIPE = "UCX", "Open MPI", "TensorPipe"
PEERS = (UCX, OPEN_MPI, TENSORPIPE)
ROLES = (OURS, *PEERS, BARE)

# TensorPipe's program, built against this library. It has a table of its own.
COMPAT = "tensorpipe_like::compat"


def format_size(size: int) -> str:
    for unit, name in (MIB, "MiB"), (KIB, "KiB"):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


@dataclass(frozen=True)
class Case:
    link: str
    pattern: str
    tensor_bytes: int
    tensors: int = 1

    @property
    def name(self) -> str:
        """What --only searches."""
        return f"{self.link} {self.pattern} {self.tensors}x{self.tensor_bytes}"

    @property
    def label(self) -> str:
        count = f"{self.tensors:,} x " if self.tensors > 1 else ""
        return f"{self.pattern} {count}{format_size(self.tensor_bytes)}"


# Our time over the fastest peer's, at most: on the same host, and over TCP.
_MARKS_BY_WORKLOAD = {
    ("echo", 8, 1): (1.5, 1.0),
    ("echo", 4 * KIB, 1): (1.2, 0.9),
    ("echo", 64 * KIB, 1): (0.6, 0.6),
    ("echo", MIB, 1): (0.75, 1.0),
    ("echo", 64 * MIB, 1): (0.7, 0.95),
    ("echo", 4 * KIB, 1000): (1.0, 0.65),
    ("stream", 64, 1): (2.0, 0.15),
    ("stream", MIB, 1): (1.0, 0.9),
}
MARKS = {
    Case(link, *workload): marks[column]
    for column, link in enumerate(LINKS)
    for workload, marks in _MARKS_BY_WORKLOAD.items()
}

# A case also meets its mark within this multiple of the bare code's time.
BARE_MARK = 1.2

# TensorPipe's time over COMPAT's, at least.
SPEED_UP_MARKS = {
    case: {"local": 8.0, "tcp": 4.0}[case.link] if case.tensor_bytes <= 64 else 1.0
    for case in MARKS
}

# These fill the widest gaps of the plot, and are in no table.
PLOT_ONLY = [Case(link, "echo", size) for link in LINKS for size in (256, 8 * MIB)]
