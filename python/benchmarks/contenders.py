"""The libraries of the comparison, each used in the fastest plain way.

A contender is one process of a pair. Rank 0 calls lead(), and rank 1 follow().
A transfer counts as done when the leader has the follower's answer.
"""

import os
from pathlib import Path
from typing import Protocol

import tensorpipe_like as tpl
import torch
import torch.distributed as dist
from torch.distributed import rpc

Weights = dict[str, torch.Tensor]


class Contender(Protocol):
    def __init__(self, rank: int, folder: Path) -> None: ...

    def lead(self, weights: Weights, answer: torch.Tensor, times: int) -> None: ...

    def follow(self, weights: Weights, answer: torch.Tensor, times: int) -> None: ...

    def prepare(self, weights: Weights, answer: torch.Tensor) -> None:
        """Comes before follow(), and before the leader starts."""

    def close(self) -> None: ...


class Ours:
    def __init__(self, rank: int, folder: Path) -> None:
        url = f"shm://{folder}/socket"
        self.pipe = tpl.connect(url) if rank else tpl.listen(url).accept(timeout=300)

    def prepare(self, weights: Weights, answer: torch.Tensor) -> None:
        pass

    def lead(self, weights: Weights, answer: torch.Tensor, times: int) -> None:
        for _ in range(times):
            self.pipe.send(weights)
            self.pipe.recv(into=answer)

    def follow(self, weights: Weights, answer: torch.Tensor, times: int) -> None:
        for _ in range(times):
            self.pipe.recv(into=weights)
            self.pipe.send(answer)

    def close(self) -> None:
        self.pipe.close()


class Gloo:
    """send() and recv(), a tensor at a time."""

    def __init__(self, rank: int, folder: Path) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = f"file://{folder}/store"
        dist.init_process_group("gloo", store, world_size=2, rank=rank)

    def prepare(self, weights: Weights, answer: torch.Tensor) -> None:
        pass

    def send(self, weights: Weights) -> None:
        for tensor in weights.values():
            dist.send(tensor, 1)

    def receive(self, weights: Weights) -> None:
        for tensor in weights.values():
            dist.recv(tensor, 0)

    def lead(self, weights: Weights, answer: torch.Tensor, times: int) -> None:
        for _ in range(times):
            self.send(weights)
            dist.recv(answer, 1)

    def follow(self, weights: Weights, answer: torch.Tensor, times: int) -> None:
        for _ in range(times):
            self.receive(weights)
            dist.send(answer, 0)

    def close(self) -> None:
        dist.destroy_process_group()


class GlooAtOnce(Gloo):
    """isend() and irecv() of all tensors, and then the waits."""

    def send(self, weights: Weights) -> None:
        for work in [dist.isend(tensor, 1) for tensor in weights.values()]:
            work.wait()

    def receive(self, weights: Weights) -> None:
        for work in [dist.irecv(tensor, 0) for tensor in weights.values()]:
            work.wait()


class Rpc:
    """One call with the dict. It cannot receive in place, so the callee copies."""

    weights: Weights
    answer: torch.Tensor

    def __init__(self, rank: int, folder: Path) -> None:
        os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        options = rpc.TensorPipeRpcBackendOptions(
            init_method=f"file://{folder}/store", rpc_timeout=600
        )
        rpc.init_rpc(str(rank), rank=rank, world_size=2, rpc_backend_options=options)

    def prepare(self, weights: Weights, answer: torch.Tensor) -> None:
        Rpc.weights, Rpc.answer = weights, answer

    @staticmethod
    def load(weights: Weights) -> torch.Tensor:
        with torch.no_grad():
            for name, tensor in weights.items():
                Rpc.weights[name].copy_(tensor)
        return Rpc.answer

    def lead(self, weights: Weights, answer: torch.Tensor, times: int) -> None:
        for _ in range(times):
            answer.copy_(rpc.rpc_sync("1", Rpc.load, args=(weights,)))

    def follow(self, weights: Weights, answer: torch.Tensor, times: int) -> None:
        pass

    def close(self) -> None:
        rpc.shutdown()


OURS = "tensorpipe_like"
CONTENDERS: dict[str, type[Contender]] = {
    OURS: Ours,
    "Gloo send": Gloo,
    "Gloo isend": GlooAtOnce,
    "RPC": Rpc,
}
