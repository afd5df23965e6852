"""A scan that updates a little of each row of an operand works where the rows are."""

import numpy as np
import pytest
from test_structure import Built, f32, i32

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

UPDATES = {
    "an index": lambda cache, x, t: cache.at[:, t].set(x),
    "a slice": lambda cache, x, t: lax.dynamic_update_slice(cache, x[:, None], (0, t, 0)),
    "a place for each example": lambda cache, x, t: jiffy.vmap(lambda c, v, n: c.at[n].add(v))(
        cache, x, t + jnp.arange(4)
    ),
    "in a call": lambda cache, x, t: jiffy.jit(lambda c: c.at[:, t].set(x).at[0, t - 1].multiply(2))(cache),
}


def layers(update, reverse=False, reads_old=False):
    def run(caches, weights, x, t):
        def layer(x, own):
            new = update(own[0], x * own[1], t)
            return x + (own[0] if reads_old else new).sum(1) % 7, (x, new)

        return lax.scan(layer, x, (caches, weights), reverse=reverse)

    return run


@pytest.mark.parametrize("reverse, reads_old", [(False, False), (True, True)])
@pytest.mark.parametrize("name", UPDATES)
def test_it_equals_the_loop_in_python(name, reverse, reads_old):
    rng, run = np.random.default_rng(0), layers(UPDATES[name], reverse, reads_old)
    args = [jnp.asarray(rng.integers(0, 5, shape), "f4") for shape in [(3, 4, 20, 8), (3,), (4, 8)]]
    for t in (2, -1, 18, 25):
        with jiffy.disable_jit():
            expected = run(*args, jnp.asarray(t))
        jiffy.tree.map(np.testing.assert_array_equal, jiffy.jit(run)(*args, t), expected)


@pytest.mark.parametrize("name", UPDATES)
def test_no_row_is_copied(name):
    built = Built(layers(UPDATES[name]), f32(6, 4, 1000, 8), f32(6), f32(4, 8), i32(), donated=(0,))
    assert built.temporary_bytes < 4 * 1000 * 8 and built.bytes_copied_per_step < 1000


def test_a_row_that_is_read_as_it_was_is_copied_alone():
    built = Built(layers(UPDATES["an index"], reads_old=True), f32(50, 4, 100, 8), f32(50), f32(4, 8), i32())
    assert built.temporary_bytes < 2 * 4 * 4 * 100 * 8 and built.bytes_copied_per_step < 1000
