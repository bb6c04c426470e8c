"""Publishers and subscribers, with NumPy."""

import asyncio
import contextlib
import gc
import socket
import subprocess
import sys
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
import tensorpipe_like as tpl
from harness import TIMEOUT, run, script, wait_until

URL = "tcp://127.0.0.1:0"
TCP = dict(require=["tcp", "basic"])
WEIGHTS = np.arange(4 << 20, dtype=np.int32)


@pytest.fixture
def publisher():
    with tpl.Publisher(URL) as publisher:
        yield publisher


@pytest.fixture(params=["shm", "tcp"])
def subscriber(request, publisher):
    with tpl.Subscriber(publisher.url, require=request.param) as subscriber:
        yield subscriber


class Gate:
    """Forwards connections to a publisher. The first stops after a third of WEIGHTS."""

    def __init__(self, publisher):
        self._port = int(publisher.url.rpartition(":")[2])
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self._sockets = []
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()

    def cut(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def shut(self):
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        self.cut()

    def close(self):
        self.shut()
        for thread in self._threads:
            thread.join()
        for each in self._server, *self._sockets:
            each.close()

    def _accept(self):
        limit = WEIGHTS.nbytes // 3
        with contextlib.suppress(OSError):
            while True:
                near = self._server.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += near, far
                for ends in (near, far, 1 << 60), (far, near, limit):
                    self._threads.append(threading.Thread(target=self._pass, args=ends))
                    self._threads[-1].start()
                limit = 1 << 60

    def _pass(self, source, target, limit):
        with contextlib.suppress(OSError):
            while limit > 0 and (data := source.recv(min(limit, 1 << 18))):
                target.sendall(data)
                limit -= len(data)


@contextlib.contextmanager
def stuck_pull(publisher, **options):
    """A pull of WEIGHTS that stands still, with a part received."""
    publisher.publish({"w": WEIGHTS}, version=1)
    target = np.zeros_like(WEIGHTS)
    with (
        contextlib.closing(Gate(publisher)) as gate,
        tpl.Subscriber(gate.url, peer_timeout=TIMEOUT, **TCP, **options) as subscriber,
    ):
        pull = subscriber.ipull(into={"w": target})
        wait_until(lambda: subscriber.counters.publisher_bytes > WEIGHTS.nbytes // 4)
        yield gate, subscriber, pull, target


def test_a_broken_link_goes_on_from_where_it_was(publisher):
    with stuck_pull(publisher) as (gate, subscriber, pull, target):
        assert not target.any()
        gate.cut()
        assert pull.result() == 1 and np.array_equal(target, WEIGHTS)
        assert subscriber.counters.publisher_bytes == WEIGHTS.nbytes


def test_other_bits_under_the_same_version_start_afresh(publisher):
    with stuck_pull(publisher) as (gate, _, pull, target):
        publisher.close()
        with tpl.Publisher(publisher.url) as restarted:
            restarted.publish({"w": -WEIGHTS}, version=1)
            gate.cut()
            assert pull.result() == 1 and np.array_equal(target, -WEIGHTS)


def test_a_pull_that_ends_half_way_writes_nothing(publisher):
    with stuck_pull(publisher) as (_, _, pull, target):
        publisher.close()
        pull.cancel()
        with pytest.raises(tpl.CancelledError):
            pull.result()
        assert not target.any()


@pytest.mark.parametrize("fate", ["ends", "loses its publisher", "stays slow"])
def test_a_relay_serves_while_it_receives_and_its_end_is_a_detour(publisher, fate):
    with (
        stuck_pull(publisher, relay=URL) as (gate, relay, pull, _),
        tpl.Subscriber(publisher.url, **TCP) as second,
    ):
        target = np.zeros_like(WEIGHTS)
        behind = second.ipull(into={"w": target})
        wait_until(lambda: second.counters.relay_bytes > 0)
        assert not pull.done()
        if fate != "stays slow":
            relay.close() if fate == "ends" else gate.shut()
        assert behind.result() == 1 and np.array_equal(target, WEIGHTS)
        counters = second.counters
        assert counters.relay_bytes + counters.publisher_bytes == WEIGHTS.nbytes


def test_fused_transposed_and_renamed_parameters(publisher, subscriber):
    q, k = np.arange(24.0).reshape(2, 4, 3)
    halves = [tpl.Shard(k[2:], (2, 0)), tpl.Shard(k[:2], (0, 0))]
    publisher.publish({"q": q, "k": halves, "unwanted": q}, dtype=ml_dtypes.bfloat16)

    fused = np.zeros((3, 4), ml_dtypes.bfloat16)
    into = {
        "q": tpl.Shard(fused[:, :2].T, (1, 0)),
        "k": [tpl.Shard(fused[:, 2 + i, None].T, (3 * i, 0), (4, 3)) for i in (0, 1)],
    }
    assert subscriber.pull(into=into, timeout=TIMEOUT) == 0
    assert np.array_equal(fused.T, np.concatenate([q[1:3], k[::3]]))
    counters = subscriber.counters
    assert counters.publisher_bytes + counters.handed_over_bytes == fused.nbytes


def test_blocks_of_a_live_pool(publisher, subscriber):
    theirs, ours = np.zeros((2, 6, 3)), np.zeros((2, 4, 3))
    publisher.publish({"kv": theirs}, name="cache", copy=False)
    theirs[...] = np.arange(36).reshape(theirs.shape)
    expected, kept = theirs[:, [5, 1]], weakref.ref(theirs)
    del theirs

    pages = tpl.Shard(tpl.blocks(ours, [3, 0], axis=1), blocks=np.array([5, 1]), axis=1)
    subscriber.pull(into={"kv": pages}, name="cache", timeout=TIMEOUT)
    assert np.array_equal(ours[:, [3, 0]], expected) and not ours[:, 1:3].any()
    assert kept() is not None
    publisher.retire(name="cache")
    gc.collect()
    assert kept() is None


def test_ranks_agree_on_a_version_and_then_apply(publisher, subscriber):
    target = np.zeros(3)
    for version in 4, 5:
        publisher.publish({"w": np.full(3, float(version))}, version)
    assert subscriber.await_version(min_version=5, timeout=TIMEOUT) == 5
    update = subscriber.fetch(into={"w": target}, min_version=4, max_version=4)
    publisher.close()
    assert update.version == 4 and not target.any()
    assert update.apply() == 4 and target.tolist() == [4, 4, 4]
    with pytest.raises(tpl.StateError, match="has been applied"):
        update.apply()


def test_an_applied_update_holds_no_memory():
    def mappings():
        with open("/proc/self/maps") as maps:
            ranges = (line.split()[0].split("-") for line in maps if "memfd" in line)
            return sum(int(end, 16) - int(start, 16) == size for start, end in ranges)

    size = 777 << 12
    with tpl.Publisher(URL) as publisher, tpl.Subscriber(publisher.url) as subscriber:
        publisher.publish({"w": np.ones(size, np.uint8)})
        fetch = subscriber.ifetch(into={"w": np.zeros(size, np.uint8)})
        update = fetch.result()
    wait_until(lambda: mappings() == 1)
    update.apply()
    wait_until(lambda: mappings() == 0)


def test_awaiting(publisher, subscriber):
    target = np.zeros(3)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(subscriber.ipull(into={"w": target}), 0.01)
        fetch = subscriber.ifetch(into={"w": target})
        publisher.publish({"w": np.ones(3)})
        assert (await fetch).apply() == 0 and target.all()
        assert await subscriber.ipull(into={"w": target}, in_place=True) == 0

    asyncio.run(main())


@pytest.mark.parametrize(
    "into, error, words",
    [
        ({"v": np.zeros(3)}, tpl.NotFoundError, '"v": no publisher .* like "w"'),
        ({"w": tpl.Shard(np.zeros(2), 1)}, TypeError, "one number for each"),
        ({"w": np.zeros(3, "f")}, tpl.MismatchError, r"wanted as float32\[3\]"),
        ({"w": np.zeros(2)}, tpl.MismatchError, r"as float64\[3\].*a Shard"),
        ({"w": tpl.Shard(np.zeros(2), [2])}, tpl.NotFoundError, r"\[3:4\]"),
        ({"w": tpl.Shard(np.zeros(2), [0, 0])}, ValueError, '"w": its offset'),
        ({"w": tpl.Shard(np.zeros(2), blocks=[1])}, ValueError, "1 blocks for 2"),
        ({"w": 3}, TypeError, "'w'"),
        ([np.zeros(3)], TypeError, "expected a dict"),
    ],
)
def test_a_bad_target_is_named(publisher, into, error, words):
    publisher.publish({"w": np.ones(3)})
    with pytest.raises(error, match=words):
        tpl.Subscriber(publisher.url).pull(into=into, timeout=TIMEOUT)


def test_a_timeout_says_who_is_behind(publisher):
    publisher.publish({}, version=3)
    subscriber = tpl.Subscriber([publisher.url, "shm://tpl-test-nobody"])
    with pytest.raises(tpl.TimeoutError, match='from 4 on; publisher "shm://tpl-test'):
        subscriber.pull(into={}, min_version=4, timeout=0.05)


def pull_both(urls, version):
    """What a new subscriber gets of two ranks, or why it refuses the version."""
    got, timeout = np.zeros(2), 0.1
    with tpl.Subscriber(urls) as subscriber:
        while True:  # Until it has had the time to hear from both.
            try:
                subscriber.pull(into={"w": got}, min_version=version, timeout=timeout)
                return got.tolist()
            except tpl.TimeoutError as error:
                if "all hold" in str(error) and "may have begun" not in str(error):
                    return str(error)
                assert timeout < TIMEOUT
                timeout *= 2


def serve_second_half(run):
    """It publishes each version that it reads."""
    with tpl.Publisher(URL, run=run or None) as publisher:
        print(publisher.url, flush=True)
        for line in sys.stdin:
            half = {"w": tpl.Shard(np.full(1, 2.0), (1,))}
            print(publisher.publish(half, int(line)), flush=True)


@contextlib.contextmanager
def second_rank(run=""):
    """Gives its URL, and a function that has it publish a version."""

    def publish(version):
        print(version, file=process.stdin, flush=True)
        assert int(process.stdout.readline()) == version

    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen([sys.executable, __file__, run], **pipes) as process:
        yield process.stdout.readline().strip(), publish


FIRST_HALF = {"w": tpl.Shard(np.ones(1), (0,))}


@pytest.mark.parametrize(
    "ours, theirs, cause",
    [("", "", "began after"), ("a", "b", 'is of run "a"'), ("a", "a", None)],
)
def test_a_rank_that_starts_later_may_be_of_another_run(ours, theirs, cause):
    with tpl.Publisher(URL, run=ours or None) as publisher:
        publisher.publish(FIRST_HALF, 1)
        with second_rank(theirs) as (url, publish):
            urls = [publisher.url, url]
            publish(1)
            first = pull_both(urls, 1)
            assert cause in first and "run=" in first if cause else first == [1, 2]
            publisher.publish(FIRST_HALF, 2)
            publish(2)
            assert (pull_both(urls, 2) == [1, 2]) == (ours == theirs)


def test_a_spare_that_ran_all_along_joins_from_the_next_version(publisher):
    with second_rank() as (url, publish):
        for version in 1, 2:
            publisher.publish(FIRST_HALF, version)
        publish(2)
        assert "began after" in pull_both([publisher.url, url], 2)
        publisher.publish(FIRST_HALF, 3)
        publish(3)
        assert pull_both([publisher.url, url], 3) == [1, 2]


def test_several_publishers_must_give_their_numbers(publisher):
    with second_rank() as (url, publish):
        publisher.publish(FIRST_HALF)
        publish(0)
        with pytest.raises(tpl.StateError, match="must pass version="):
            pull_both([publisher.url, url], 0)


def test_credentials():
    secret = tpl.Credentials.from_secret("0123456789abcdef")
    with tpl.Publisher(URL, credentials=secret) as publisher:
        publisher.publish({})
        assert tpl.Subscriber(publisher.url, credentials=secret).pull(into={}) == 0
        with pytest.raises(tpl.AuthenticationError, match="credentials="):
            tpl.Subscriber(publisher.url).pull(into={})
    with pytest.raises(tpl.StateError, match="insecure=True"):
        tpl.Subscriber(publisher.url, relay="tcp://0.0.0.0:0")


def test_ctrl_c_a_fork_and_the_exit():
    code = """
    publisher = tpl.Publisher("shm://")
    subscriber, target = tpl.Subscriber(publisher.url), np.zeros(LARGE)
    try:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        subscriber.pull(into={"w": target})
    except KeyboardInterrupt:
        print("interrupted", flush=True)

    publisher.publish({"w": target + 1})
    update = subscriber.fetch(into={"w": target})
    waiting = subscriber.ipull(into={"w": np.zeros(LARGE)}, min_version=9)
    import warnings; warnings.simplefilter("ignore")
    if os.fork() == 0:
        try:
            publisher.publish({})
        except tpl.StateError:
            print("inherited")
        sys.exit()
    print(os.wait()[1], update.apply(), subscriber.pull(into={"w": target}))
    """
    assert run(script(code)).split() == ["interrupted", "inherited", "0", "0", "0"]


if __name__ == "__main__":
    serve_second_half(sys.argv[1])
