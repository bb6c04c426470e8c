"""CUDA arrays on the simulated driver, which aborts on an unordered access or leak."""

import os
from pathlib import Path

import pytest
from harness import run, script

pytestmark = pytest.mark.skipif(
    "TPL_TEST_SIM_CUDA" not in os.environ, reason="needs the simulated driver"
)

SETUP = """
from simulated_cuda import *
with Device() as device, tpl.Context() as context:
    listener = context.listen("shm://")
    a, b = context.connect(listener.url), listener.accept()
    # The first transfer loads the kernels, which waits for all streams.
    warm = Array(device, LARGE)
    warm.fill(0)
    a.isend(warm)
    b.recv()
"""


def run_on_device(code):
    return run(script(SETUP + code), cwd=Path(__file__).parent)


@pytest.mark.parametrize(
    "kind, stream, asked",
    [
        ("Array", "None", "[1]"),
        ("Array", "device.stream()", "[stream]"),
        ("ExchangedArray", "None", "[]"),
        ("ExchangedArray", "device.stream()", "[stream]"),
    ],
)
def test_both_ends_wait_for_their_streams(kind, stream, asked):
    code = f"""
    source, target, stream = {kind}(device, LARGE), {kind}(device, LARGE), {stream}
    with device.held(source.stream):
        source.fill(7)
        sent, received = a.isend(source, stream=stream), b.irecv()
        print(received.wait(0.05))
    print(set(np.from_dlpack(received.result()[0]).tolist()))

    with device.held(target.stream):
        target.fill(1)
        received = b.irecv(into=target, stream=stream)
        sent = a.isend(np.full(LARGE, 9, np.uint8))
        print(received.wait(0.05))
    received.result()
    print(set(download(target.data, LARGE).tolist()))
    print(source.asked == target.asked == {asked})
"""
    assert run_on_device(code).split() == ["False", "{7}", "False", "{9}", "True"]


def test_recv_allocates_on_the_device():
    code = """
    a.isend(np.full(LARGE, 3, np.uint8), target_device="cuda")
    tensor = b.recv()[0]
    print(tensor.device, set(from_dlpack(tensor).tolist()))
    del tensor

    pooled = Array(device, LARGE)
    a.isend(np.full(LARGE, 4, np.uint8))
    try:
        b.recv(allocator=lambda *_: pooled)
    except ValueError as error:
        print("on cuda:0 for" in str(error))
    assert b.recv(allocator=lambda *_: pooled, device="cuda:0")[0] is pooled
    print(set(download(pooled.data, LARGE).tolist()))
"""
    assert run_on_device(code).split() == ["cuda:0", "{3}", "True", "{4}"]
