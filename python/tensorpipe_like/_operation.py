"""The handle of a non-blocking call."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

from . import _native, _process

T = TypeVar("T")

_LOST = (
    "a cancelled task had taken a message or a pipe, which is now lost: give the "
    "call a timeout=, or keep its task and await asyncio.shield() of that"
)


class Operation(Generic[T]):
    """A call that is under way. Poll it, wait for it, cancel it or await it.

    It keeps its tensors alive until it is done, even if the program drops it.
    Until then they must not be changed or resized, nor a target read.
    """

    def __init__(
        self, owner: object, call: _native.Call, wrap: Callable[[Any], T]
    ) -> None:
        self._owner = owner  # A pipe that is dropped would close.
        self._call = call
        self._wrap = wrap
        self._results: list[T] = []
        self._wakers: set[Callable[[], None]] = set()
        self._warning: weakref.finalize[..., Operation[T]] | None = None
        _process.courier().watch(call, self._on_end)

    def done(self) -> bool:
        """Whether the call has ended, with success or not. Its tensors are free."""
        return self._call.done()

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until done(), and returns that.

        Neither the timeout nor Ctrl-C cancels the call, so no message is lost.
        """
        return self._call.wait(timeout)

    def result(self) -> T:
        """Waits, and then returns or raises what the blocking call would have."""
        if self._warning is not None:
            self._warning.detach()
        if not self._results:
            self._results.append(self._wrap(self._call.result()))
        return self._results[0]

    def cancel(self) -> None:
        """Asks the call to end with CancelledError, and returns at once.

        It still succeeds if this is too late. Its tensors are in use until done().
        """
        self._call.cancel()

    def __await__(self) -> Generator[Any, None, T]:
        """Gives result(). Cancelling the task cancels the call, and frees its tensors.

        That may be too late, and result() then has the message, the pipe or the
        error with `dropped` set. If nobody asks for it there is a RuntimeWarning.
        So give asyncio.wait_for() an asyncio.shield() of a task that you keep.
        """
        import asyncio  # It is slow to import, and most programs do without.

        if not self.done():
            loop = asyncio.get_running_loop()
            ended = asyncio.Event()

            def wake() -> None:
                with contextlib.suppress(RuntimeError):  # The loop is closed.
                    loop.call_soon_threadsafe(ended.set)

            self._wakers.add(wake)
            try:
                if not self.done():
                    yield from ended.wait().__await__()
            except asyncio.CancelledError:
                # This never waits for the peer, and a second cancellation of
                # the task cannot cut it short.
                self.cancel()
                self.wait()
                if self._warning is None and self._took_something_unseen():
                    self._warning = weakref.finalize(
                        self, warnings.warn, _LOST, RuntimeWarning
                    )
                raise
            finally:
                self._wakers.discard(wake)
        return self.result()

    def _took_something_unseen(self) -> bool:
        """Whether the call took a message or a pipe that the program has not seen."""
        try:
            return not self._results and self._call.result() is not None
        except Exception as error:  # An allocator's may be of any kind.
            return getattr(error, "dropped", False)

    def _on_end(self) -> None:
        for wake in self._wakers.copy():
            wake()
        with contextlib.suppress(SystemExit):  # Late exit handlers need the courier.
            self._call.return_loans()
