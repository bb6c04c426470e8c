"""Times how long each blocking call takes to answer Ctrl-C. It needs NumPy."""

import os
import random
import signal
import statistics
import threading
import time
from collections.abc import Callable

import numpy as np
import tensorpipe_like as tpl

TRIALS = 10


def answer_time(call: Callable[[], object]) -> float:
    sent = []

    def press() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(random.uniform(0.01, 0.05), press).start()
    try:
        while True:
            call()
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    source, target = (np.ones(512 << 20, np.uint8) for _ in range(2))
    with tpl.Context() as other, tpl.listen("shm://") as listener:
        peer = other.connect(listener.url, require="basic")
        pipe = listener.accept()

        def receive_in_bulk() -> None:
            peer.isend(source)
            pipe.recv(into=target)

        calls: dict[str, Callable[[], object]] = {
            "accept": listener.accept,
            "connect": lambda: tpl.connect(f"{listener.url}-unused"),
            "send, unreceived": lambda: pipe.send(source),
            "recv, idle": pipe.recv,
            "recv, amid 512 MiB": receive_in_bulk,
        }
        for name, call in calls.items():
            times = [answer_time(call) * 1e3 for _ in range(TRIALS)]
            print(
                f"{name}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms"
            )
        peer.abort()


if __name__ == "__main__":
    main()
