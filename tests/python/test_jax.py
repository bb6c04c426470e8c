"""In an interpreter of its own, since JAX's threads do not survive a fork."""

import importlib.util

import pytest
from harness import run, script

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


def test_jax_arrays_are_sources_and_results_but_no_targets():
    code = """
        import jax.numpy as jnp
        a, b = make_pair()
        for size in 3, LARGE:
            source = jnp.arange(2 * size).reshape(2, size).astype(jnp.bfloat16).T
            a.isend({"w": source})
            try:
                b.recv(into={"w": jnp.zeros_like(source)})
            except tpl.InvalidArgumentError as error:
                print("read-only" in str(error))
            tensor = b.recv()["w"]
            got = jnp.from_dlpack(tensor)
            print(got.dtype, bool((got == source).all()))
    """
    assert run(script(code)).split() == ["True", "bfloat16", "True"] * 2
