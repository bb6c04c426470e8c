"""The routes on which NIXL and Mooncake move spans of memory from rank 0 to the others.

A route takes the tensors to register, and an array with each span's address and size.
It gives a function that takes the numbers of the source spans and of the target spans.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from compare.cases import MOONCAKE, NIXL, UCX_TCP_SEGMENTS

from .libraries import expect, mooncake_engine, nixl_agent
from .ranks import Rank, Route

Move = Callable[[Any, Any], None]


def _nixl(rank: Rank, memory: list[Any], spans: Any, operation: str) -> Move:
    """With descriptor lists that are prepared once, as inference servers have them."""
    agent = nixl_agent(rank, memory)
    on_device_0 = np.pad(spans, ((0, 0), (0, 1))).astype(np.uint64)
    everyones = rank.gather(on_device_0)
    own = agent.prep_xfer_dlist("", on_device_0, "DRAM")
    remotes = [agent.prep_xfer_dlist(str(p), everyones[p], "DRAM") for p in rank.peers]

    def initiate(sources: Any, targets: Any) -> None:
        ours, theirs = (targets, sources) if rank.index else (sources, targets)
        handles = [
            agent.make_prepped_xfer(operation, own, ours, remote, theirs, b"done")
            for remote in remotes
        ]
        for handle in handles:
            agent.transfer(handle)
        for handle in handles:
            while (state := agent.check_xfer_state(handle)) == "PROC":
                os.sched_yield()
            expect(state, "DONE")
            handle.release()

    def serve(sources: Any, targets: Any) -> None:
        done: set[str] = set()
        while len(done) < len(remotes):
            done.update(agent.get_new_notifs())
            os.sched_yield()

    return initiate if (operation == "WRITE") == (rank.index == 0) else serve


def _mooncake(rank: Rank, memory: list[Any], spans: Any, operation: str) -> Move:
    engine, addresses = mooncake_engine(rank, memory)
    everyones = rank.gather(spans)
    transfer = getattr(engine, f"batch_transfer_sync_{operation}")

    def move(sources: Any, targets: Any) -> None:
        if (operation == "write") != (rank.index == 0):
            return  # The engine's own threads serve the others.
        ours, theirs = (targets, sources) if rank.index else (sources, targets)
        starts, sizes = spans[ours].T.tolist()
        for peer in rank.peers:
            remote = everyones[peer][theirs, 0].tolist()
            expect(transfer(addresses[peer], starts, remote, sizes), 0)

    return move


UCX_LOCAL = {"UCX_MM_ERROR_HANDLING": "y"}  # Or NIXL does without shared memory.
UCX_TCP = {"UCX_TLS": "tcp", **UCX_TCP_SEGMENTS}
MOONCAKE_TCP = {
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_SLICE_SIZE": str(4 << 20),
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "16384",  # Or a large batch fails.
}
# The older framing is faster, but ends a write before its data has arrived.
_MOONCAKE_READ = {**MOONCAKE_TCP, "MC_TCP_PROTO": "1"}
ROUTES = [
    Route(NIXL, "local", "read", partial(_nixl, operation="READ"), UCX_LOCAL),
    Route(NIXL, "local", "write", partial(_nixl, operation="WRITE"), UCX_LOCAL),
    Route(NIXL, "tcp", "read", partial(_nixl, operation="READ"), UCX_TCP),
    Route(NIXL, "tcp", "write", partial(_nixl, operation="WRITE"), UCX_TCP),
    Route(
        MOONCAKE, "tcp", "read", partial(_mooncake, operation="read"), _MOONCAKE_READ
    ),
    Route(
        MOONCAKE, "tcp", "write", partial(_mooncake, operation="write"), MOONCAKE_TCP
    ),
]
