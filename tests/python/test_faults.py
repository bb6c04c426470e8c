"""The errors that take a peer in trouble, or a call that ends in mid-message."""

import asyncio
import weakref

import numpy as np
import pytest
import tensorpipe_like as tpl
from harness import PATIENCE, transfer, wait_until, wait_until_collected
from relay import HUGE, Relay


@pytest.fixture
def relay():
    with Relay() as relay:
        yield relay


def stall(relay):
    """Gives a send and a receive whose data has begun to arrive."""
    target = np.zeros(HUGE, np.uint8)
    sent = relay.pair[0].isend(np.ones(HUGE, np.uint8))
    received = relay.pair[1].irecv(into=target)
    wait_until(lambda: target[0])
    return sent, received


def test_a_cancelled_receive_says_that_it_dropped_a_message(relay):
    sent, received = stall(relay)
    received.cancel()
    with pytest.raises(tpl.CancelledError) as caught:
        received.result()
    assert caught.value.dropped
    relay.resume()
    sent.result()
    assert transfer(relay.pair, np.ones(2))[0].shape == (2,)


def test_wait_for_does_not_drop_a_message_silently(relay):
    references = []

    async def give_up():
        _, received = stall(relay)
        references.append(weakref.ref(received))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(received, 0.001)

    with pytest.warns(RuntimeWarning, match="now lost") as caught:
        asyncio.run(give_up())
        wait_until_collected(references[0])
        wait_until(lambda: caught.list)  # The courier may have let go last.


def test_a_withdrawn_message(relay):
    sent, received = stall(relay)
    sent.cancel()
    with pytest.raises(tpl.CancelledError):
        sent.result()
    relay.resume()
    with pytest.raises(tpl.WithdrawnError):
        received.result()
    assert transfer(relay.pair, np.ones(2))[0].shape == (2,)


def test_a_stream_that_makes_no_sense(relay):
    relay.to_receiver.sendall(b"\xff" * 64)
    with pytest.raises(tpl.ProtocolError):
        relay.pair[1].recv(timeout=PATIENCE)
    assert isinstance(relay.pair[1].error, tpl.ProtocolError)


def test_a_silent_peer():
    with tpl.Context(peer_timeout=0.3, log_level="off") as context:
        unpolled = tpl.Context(progress="manual", linger=0)
        listener = unpolled.listen("tcp://127.0.0.1:0", require="tcp")
        connecting = context.iconnect(listener.url, timeout=PATIENCE)
        while not connecting.done():
            unpolled.poll(0.001)
        with pytest.raises(tpl.PeerSilentError):
            connecting.result().recv(timeout=PATIENCE)


def test_policies_that_leave_no_path():
    with (
        tpl.Context(log_level="off") as context,
        context.listen("tcp://127.0.0.1:0", require="tcp") as listener,
        pytest.raises(tpl.NoPathError, match="shm"),
    ):
        context.connect(listener.url, require="shm")
