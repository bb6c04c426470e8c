"""Reads versions of a set of tensors from publishers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import _native, _process, _torch
from ._context import peer_options
from ._credentials import Credentials
from ._errors import StateError
from ._operation import Operation, completion_queue
from ._info import ContextInfo, context_info
from ._shards import Shards, flatten, is_module


@dataclass(frozen=True, slots=True)
class SubscriberCounters:
    """The tensor bytes that a subscriber has got so far, by where they came from.

    Those that were handed over were read where the publisher has them.
    """

    publisher_bytes: int
    relay_bytes: int
    handed_over_bytes: int


class Update:
    """What fetch() gives: one version, all on this host, and not yet applied."""

    def __init__(self, handle: _native.Update, into: Shards, stream: object) -> None:
        self._handle: _native.Update | None = handle
        self._version = handle.version()
        self._into = into
        self._stream = stream

    @property
    def version(self) -> int:
        """The version that it holds."""
        return self._version

    def apply(self) -> int:
        """Writes the targets of the fetch, frees its memory, and gives the version.

        It is a local copy, which needs neither the subscriber nor a publisher.
        """
        handle, into = self._handle, self._into
        if handle is None:
            raise StateError("the update has been applied")
        state = _state_of(into)
        written: list[bool] = []  # A signal handler may raise after the write.
        try:
            handle.apply(flatten(state), self._stream, is_module(into), written)
        finally:
            if written:
                self._handle = None
                _load(into, state)
        return self._version

    def __repr__(self) -> str:
        return f"<Update to version {self._version}>"


class Subscriber:
    """Reads tensors from publishers, which may be sharded otherwise.

    It connects when it first needs to, and again whenever a link breaks. It then
    goes on from where it was if the publisher still has that very snapshot, and
    otherwise starts afresh. Any threads may use it. Leaving a `with` block closes it.

    From a publisher on this host it copies straight out of the snapshot. All else
    is staged in host memory, which it keeps for the next pull.

    Args:
        urls: One for each publisher.
        relay: A URL to listen on, so that other subscribers which want the same
            shards read them from this one while it is still receiving.
        wait_for_listener: False fails a pull with UnavailableError if it cannot
            connect to a publisher, at first or after a broken link.
        peer_timeout: A silent publisher or relay is given up within this time (5 s).
        insecure: For the relay. This and the other arguments are as in listen() and
            connect(), and hold for publishers, relays and those who read from it.
    """

    def __init__(
        self,
        urls: str | Iterable[str],
        *,
        relay: str | None = None,
        wait_for_listener: bool = True,
        peer_timeout: float | None = None,
        require: Iterable[str] = (),
        forbid: Iterable[str] = (),
        allow_unencrypted: Iterable[str] = (),
        credentials: Credentials | None = None,
        allowed_peers: Iterable[str] = (),
        insecure: bool = False,
    ) -> None:
        options = peer_options(
            _names(require),
            _names(forbid),
            _names(allow_unencrypted),
            credentials,
            _names(allowed_peers),
        )
        options.update(relay=relay, peer_timeout=peer_timeout, insecure=bool(insecure))
        options.update(wait_for_listener=bool(wait_for_listener))
        self._urls = _names(urls)
        self._handle = _native.Subscriber(self._urls, options)
        _process.close_at_exit(self._handle)

    def pull(
        self,
        into: Shards,
        *,
        min_version: int = 0,
        max_version: int | None = None,
        name: str = "",
        timeout: float | None = None,
        in_place: bool = False,
        stream: object = None,
    ) -> int:
        """Writes the newest version that every publisher holds, and gives that.

        It waits for one from `min_version` on. It is all or nothing: if it fails,
        the targets are untouched. Once it has begun to write, a timeout no longer
        fails it, and Ctrl-C is raised only when all is written.

        Args:
            into: A dict of arrays, DTensors, Shards or lists of them, or a module.
                It may have only some of the names.
            max_version: It is a NotFoundError once a publisher holds only later ones.
            name: As in Publisher.publish().
            timeout: For the wait and the transfer together. A later pull starts
                afresh, so poll with ipull() or ifetch(), and not with this.
            in_place: Writes the targets as the data comes, and so needs no memory
                for a copy of them. A pull that fails may then leave a mixture of
                versions, and it relays nothing.
            stream: For CUDA arrays, as in Pipe.send().

        Raises:
            NotFoundError: Nobody publishes a name, or holds a region.
            MismatchError: A target has the wrong dtype or shape.
            StateError: There are several publishers, and the newest version of one
                was published without `version`.
        """
        state = _state_of(into)
        options = _options(min_version, max_version, name, timeout, in_place)
        call = self._handle.pull(None, flatten(state), stream, is_module(into), options)
        try:
            call.wait(None)
        finally:
            call.abandon()
            if call.error() is None:
                call.note_writes(True)
                _load(into, state)
            elif in_place:
                call.note_writes(False)
        return int(call.result())

    def ipull(
        self,
        into: Shards,
        *,
        min_version: int = 0,
        max_version: int | None = None,
        name: str = "",
        timeout: float | None = None,
        in_place: bool = False,
        stream: object = None,
    ) -> Operation[int]:
        """Starts a pull() into a dict, and returns at once.

        The targets must not be used until it is done. To go on serving from them
        meanwhile, call ifetch(). Autograd sees the write now, and not when it ends.
        """
        if is_module(into):
            raise TypeError(
                "a module must load what it gets: call ifetch(), and then apply()"
            )
        options = _options(min_version, max_version, name, timeout, in_place)
        queue = completion_queue()
        call = self._handle.pull(queue, flatten(into), stream, False, options)
        return Operation(self, call, int)

    def fetch(
        self,
        into: Shards,
        *,
        min_version: int = 0,
        max_version: int | None = None,
        name: str = "",
        timeout: float | None = None,
        stream: object = None,
    ) -> Update:
        """The first half of pull(), which does not touch the targets."""
        flat = flatten(_state_of(into))
        options = _options(min_version, max_version, name, timeout)
        call = self._handle.fetch(None, flat, stream, is_module(into), options)
        return Update(_finish(call), into, stream)

    def ifetch(
        self,
        into: Shards,
        *,
        min_version: int = 0,
        max_version: int | None = None,
        name: str = "",
        timeout: float | None = None,
        stream: object = None,
    ) -> Operation[Update]:
        """Starts a fetch(), and returns at once. The targets can still be used."""
        flat = flatten(_state_of(into))
        options = _options(min_version, max_version, name, timeout)
        queue = completion_queue()
        call = self._handle.fetch(queue, flat, stream, is_module(into), options)
        return Operation(self, call, lambda handle: Update(handle, into, stream))

    def await_version(
        self,
        *,
        min_version: int = 0,
        max_version: int | None = None,
        name: str = "",
        timeout: float | None = None,
    ) -> int:
        """Gives the version that pull() would, and moves no data."""
        options = _options(min_version, max_version, name, timeout)
        return int(_finish(self._handle.await_version(options)))

    @property
    def counters(self) -> SubscriberCounters:
        """They grow while a pull is under way."""
        return SubscriberCounters(*self._handle.counters())

    def describe(self) -> ContextInfo:
        """The pipes and totals of its own context."""
        return context_info(self._handle.describe())

    def close(self) -> None:
        """Ends the calls that are under way, the relay and every connection."""
        self._handle.close()

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Subscriber to {', '.join(self._urls)}>"


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _options(
    min_version: int,
    max_version: int | None,
    name: str,
    timeout: float | None,
    in_place: bool = False,
) -> dict[str, object]:
    return {
        "min_version": min_version,
        "max_version": max_version,
        "name": name,
        "timeout": timeout,
        "in_place": bool(in_place),
    }


def _finish(call: _native.PullCall) -> Any:
    try:
        return call.result()
    finally:
        call.abandon()


def _state_of(into: Any) -> Any:
    return _torch.targets_of(into) if is_module(into) else into


def _load(into: Any, state: Any) -> None:
    if is_module(into):
        _torch.load(into, state)
