"""Serves versions of a set of tensors."""

from collections.abc import Iterable
from typing import Any

from . import _native, _process
from ._cohort import cohort
from ._context import peer_options
from ._credentials import Credentials
from ._info import ContextInfo, context_info
from ._shards import Shards, flatten, is_module


class Publisher:
    """Serves versions of a set of tensors to any number of subscribers.

    A thread of its own answers them, so the program makes no further call. A reader
    that is slow, stopped or dead delays neither it nor the others. It serves until
    it is closed or dropped, a `with` block ends, or the program does. Any threads may
    use it.

    Args:
        url: Where to listen. This and the other arguments are as in listen().
        keep: How many snapshots of each name it keeps. With more than one, the
            oldest goes as the next is begun, and gives that its memory.
        stall_timeout: A reader that is under way keeps an older snapshot, until it
            has stood still for this long (60 s).
        run: Names one start of the job: the same on all its ranks, and another
            whenever it goes back to a checkpoint. Shards of different runs are never
            joined. Unless all publishers have one, a version is joined only if all had
            begun before any took its snapshot. A publisher begins with its first
            snapshot, or with its process if all have published the same numbers and
            torch.distributed does not show that they were started apart.
    """

    def __init__(
        self,
        url: str,
        *,
        keep: int = 2,
        stall_timeout: float | None = None,
        run: str | None = None,
        require: Iterable[str] = (),
        forbid: Iterable[str] = (),
        allow_unencrypted: Iterable[str] = (),
        credentials: Credentials | None = None,
        allowed_peers: Iterable[str] = (),
        insecure: bool = False,
    ) -> None:
        options = peer_options(
            require, forbid, allow_unencrypted, credentials, allowed_peers
        )
        options.update(
            keep=keep,
            stall_timeout=stall_timeout,
            run=run,
            cohort=cohort(),
            insecure=bool(insecure),
        )
        self._handle = _native.Publisher(url, options)
        _process.close_at_exit(self._handle)

    @property
    def url(self) -> str:
        """The URL for subscribers, with the port or name that was really taken."""
        return self.urls[0]

    @property
    def urls(self) -> list[str]:
        """As a Listener's."""
        return self._handle.urls()

    def publish(
        self,
        tensors: Shards,
        version: int | None = None,
        *,
        name: str = "",
        dtype: object = None,
        copy: bool = True,
        device: object = None,
        stream: object = None,
    ) -> int:
        """Takes a snapshot, and gives its version. The tensors may then be changed.

        Shards of several publishers that cover the same elements are replicas, and
        must hold the same values. Tied arrays are stored once.

        Args:
            tensors: A dict of arrays, DTensors, Shards or lists of them, or a module.
            version: Above those of this name that are held. Default: one above the
                highest so far, or 0. That is only this publisher's count, so a
                subscriber with several publishers refuses it: give them the training
                step. A number that is used again after retire() is joined only among
                publishers that have gone back to it equally often.
            name: Each name has its own versions.
            dtype: Converts the floating-point tensors, as PyTorch rounds.
            copy: False takes no snapshot, and serves the arrays themselves until
                retire() returns. `keep` does not count such a version.
            device: Where the snapshot lies. Default: each array's own device.
            stream: For CUDA arrays, as in Pipe.send().
        """
        state: Any = tensors
        flat = flatten(state.state_dict() if is_module(tensors) else state)
        options = {"version": version, "name": name, "dtype": dtype, "device": device}
        return self._handle.publish(flat, stream, {**options, "copy": bool(copy)})

    def retire(self, version: int | None = None, *, name: str = "") -> None:
        """Stops serving one version of `name`, or by default all.

        Afterwards nothing reads arrays that were published without a copy. That
        waits for no reader. Those of a snapshot finish by themselves.
        """
        self._handle.retire(name, version)

    def describe(self) -> ContextInfo:
        """The pipes and totals of its own context."""
        return context_info(self._handle.describe())

    def close(self) -> None:
        """Retires everything, and ends every connection."""
        self._handle.close()

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Publisher on {self.url}>"
