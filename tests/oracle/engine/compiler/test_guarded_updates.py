"""A select between an array and an update of it costs only the update, and gives the same bits as eager mode."""

import numpy as np
import pytest
from test_structure import Built, f32, i32

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

UPDATES = {
    "a row": lambda x, n: x.at[n].set(x[n - 1] * 2),
    "an element": lambda x, n: x.at[n, 3].add(1),
    "a box": lambda x, n: lax.dynamic_update_slice(x, x[:2, :3] + 1, (n, n)),
    "several in turn": lambda x, n: x.at[n].set(x[0]).at[n + 1, 2].multiply(3).at[n, :4].add(x[n, :4]),
    "through a reshape": lambda x, n: x.reshape(-1).at[n].set(7).reshape(x.shape),
    "scattered rows": lambda x, n: x.at[jnp.stack([n, 2, n])].add(1),
    "a scattered maximum": lambda x, n: x.at[jnp.stack([n, 50]), 1].max(9),
}
GUARDS = {
    "taken if true": lambda p, new, old: jnp.where(p, new, old),
    "taken if false": lambda p, new, old: lax.select(~p, old, new),
}


def loop(update, guard):
    def run(x, last):
        return lax.fori_loop(-3, 45, lambda n, x: guard(n % 5 < last, update(x, n), x), x)

    return run


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("name", UPDATES)
def test_a_loop_of_them_needs_no_second_array(name, guard):
    built = Built(loop(UPDATES[name], GUARDS[guard]), f32(4000, 8), i32())
    assert built.temporary_bytes < 4000 and built.bytes_copied_per_step < 100


CLIPPED = {"clipped": lambda x, n: x.at[jnp.stack([n, 2])].add(1, mode="clip")}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("name", UPDATES | CLIPPED)
def test_the_results_are_those_of_eager_mode(name, guard):
    x = np.random.default_rng(0).integers(-9, 9, (3, 40, 8)).astype(np.float32)
    x[:, 20, 5], lasts = np.nan, np.int32([0, 3, 5])
    run = loop((UPDATES | CLIPPED)[name], GUARDS[guard])
    with jiffy.disable_jit():
        expected = [run(jnp.asarray(each), last) for each, last in zip(x, lasts)]
    np.testing.assert_array_equal([jiffy.jit(run)(*pair) for pair in zip(x, lasts)], expected)
    np.testing.assert_array_equal(jiffy.jit(jiffy.vmap(run))(x, lasts), expected)


def test_flags_that_vary_along_the_updated_axis_choose_row_by_row():
    def function(x, flags, n):
        return jnp.where(flags[:, None], x.at[n].set(-1), x)

    x, flags = jnp.ones((40, 8)), jnp.arange(40) % 2 == 0
    for n in (4, 5):
        np.testing.assert_array_equal(jiffy.jit(function)(x, flags, n), function(x, flags, n))
