"""What the whole process shares, and what becomes of it at a fork and at exit."""

import atexit
import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _native
from ._errors import Error

if TYPE_CHECKING:
    from ._context import Context


class Courier:
    """A thread that tells operations of their end. The library's threads do not."""

    def __init__(self) -> None:
        self.mailbox = _native.Mailbox()
        # This keeps an operation's tensors alive if the program drops it.
        self._on_end: dict[int, Callable[[], None]] = {}
        threading.Thread(target=self._run, name="tpl-courier", daemon=True).start()

    def watch(self, call: _native.Call, on_end: Callable[[], None]) -> None:
        """Calls `on_end` once, on any thread, when `call` is done."""
        self._on_end[call.token] = on_end
        if call.reported():  # Its token may have been taken already.
            self._deliver(call.token)

    def _deliver(self, token: int) -> None:
        if on_end := self._on_end.pop(token, None):
            on_end()

    def _run(self) -> None:
        while True:
            os.eventfd_read(self.mailbox.fileno())
            for token in self.mailbox.take():
                self._deliver(token)


class State:
    """A child of fork() starts with a new one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.contexts: weakref.WeakValueDictionary[int, Context] = (
            weakref.WeakValueDictionary()
        )
        self.default_context: Context | None = None
        self.courier: Courier | None = None


state = State()
context_keys = itertools.count()


def courier() -> Courier:
    with state.lock:
        if state.courier is None:
            state.courier = Courier()
        return state.courier


def log(key: int, level: str, line: str) -> None:
    """The native module calls this, on a context's log thread."""
    context = state.contexts.get(key)
    if context is not None and context._log_sink is not None:
        context._log_sink(level, line)


def _close_contexts() -> None:
    start = time.monotonic()
    with state.lock:
        contexts = list(state.contexts.values())
    try:
        for context in contexts:
            left = context._handle.linger() - (time.monotonic() - start)
            # As for a file that was never closed, there is nobody to tell.
            with contextlib.suppress(Error):
                context.close(timeout=max(left, 0))
    except BaseException:
        # After Ctrl-C, too, nothing may write to memory that is about to go.
        for context in contexts:
            with contextlib.suppress(Error):
                context.close(timeout=0)
        raise


def _start_afresh() -> None:
    global state
    state = State()
    _native.forget_other_threads()


atexit.register(_native.run_exit, _close_contexts)
os.register_at_fork(after_in_child=_start_afresh)
