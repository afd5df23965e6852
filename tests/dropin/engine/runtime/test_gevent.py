"""gevent turns Python's threads, locks and thread-local storage into those of coroutines."""

import pytest
from children import child

pytest.importorskip("gevent")

PATCH = "from gevent import monkey; monkey.patch_all()\n"
EVERYDAY_USE = """
import gevent, time
jax.jit(jnp.sin)(jnp.ones((2000, 2000))).block_until_ready()
time.sleep(0.01)

def slowly(x):
    time.sleep(0.001)
    return x

def request(n):
    return float(jax.jit(lambda x: jax.pure_callback(slowly, x, 2 * x).sum())(jnp.full(3, n, "f")))

assert [each.get() for each in [gevent.spawn(request, n) for n in range(3)]] == [0, 6, 12]
count_up = jax.pmap(lambda x: lax.while_loop(lambda v: v < 5, lambda v: jax.pure_callback(slowly, v, v + 2), x))
assert count_up(jnp.arange(2)).tolist() == [6, 5]
time.sleep(0.01)
jax.config.update("jax_enable_x64", True)
assert jnp.ones(1).dtype == "float64"
"""


def test_import_after_gevent_has_patched():
    settings_of_their_own = """
def dtype_under(x64):
    with jax.enable_x64(x64):
        time.sleep(0.001)
        return jnp.ones(1).dtype

assert [each.get() for each in [gevent.spawn(dtype_under, x64) for x64 in (False, True)]] == ["float32", "float64"]
"""
    code = "assert jnp.ones(3).sum() == 3" + EVERYDAY_USE + settings_of_their_own
    child(code, devices=2, first=PATCH, JIFFY_NUM_THREADS="2")


def test_sleep_returns_when_gevent_patches_after_the_import():
    child("jnp.ones(3), jax.pmap\n" + PATCH + EVERYDAY_USE, devices=2, JIFFY_NUM_THREADS="2")
