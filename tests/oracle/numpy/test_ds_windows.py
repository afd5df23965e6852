"""`jax.ds` beside integers and slices in one index."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jiffy
import jiffy.numpy as jnp

X = np.arange(120, dtype=np.float32).reshape(5, 4, 6)


@pytest.mark.parametrize("mode", ["clip", "fill"])
@pytest.mark.parametrize("between", [slice(1, 4, 2), slice(None, None, -1), slice(3, 1), 2, np.array([0, 3])])
def test_it_acts_as_a_plain_slice_does(between, mode):
    def both(x, i, last):
        return x.at[i, between, last].get(mode=mode), x.at[i, between, last].add(1.0, mode=mode)

    traced = jiffy.jit(lambda x, i, start: both(x, i, jiffy.ds(start, 3)))
    for i in (-7, -1, 0, 3, 5):
        expected = both(jnp.asarray(X), i, slice(2, 5))
        for found in (traced(X, i, 2), both(jnp.asarray(X), i, jiffy.ds(2, 3))):
            assert_array_equal(found[0], expected[0])
            assert_array_equal(found[1], expected[1])


def test_an_update_touches_only_what_is_selected():
    program = jiffy.make_jaxpr(lambda x, i: x.at[i, 1:3, jiffy.ds(i, 3)].set(0.0))(X, 1)
    assert sorted({var.aval.size for eqn in program.eqns for var in eqn.outvars})[-2:] == [6, X.size]
