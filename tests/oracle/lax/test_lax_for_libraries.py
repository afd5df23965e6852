"""The corners of `lax` that libraries reach for: primitives by name, packed integers and random numbers with no key."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
from jiffy import lax

X, SQUARE = np.float32([[1, 2, 3]]), np.float32([[1, 2], [3, 5]])
BINDINGS = {
    "copy_p": ((X,), {}),
    "mulhi_p": ((np.uint32([2**31]), np.uint32([6])), {}),
    "squeeze_p": ((X,), {"dimensions": (0,)}),
    "stack_p": ((X, -X), {"axis": 1}),
    "tile_p": ((X,), {"reps": (2, 2)}),
    "unstack_p": ((X,), {"axis": 1}),
    "lu_p": ((SQUARE,), {}),
    "lu_pivots_to_permutation_p": ((np.int32([1, 1]),), {"permutation_size": 2}),
}


@pytest.mark.parametrize("name", BINDINGS)
def test_primitives_bind_as_jaxs_do(name):
    args, params = BINDINGS[name]
    ours, theirs = (getattr(m.lax if hasattr(jax.lax, name) else m.lax.linalg, name) for m in (jiffy, jax))
    assert (ours.name, ours.multiple_results) == (theirs.name, theirs.multiple_results)
    got, want = jiffy.jit(lambda *xs: ours.bind(*xs, **params))(*args), theirs.bind(*args, **params)
    for a, b in zip(jiffy.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert_allclose(a, np.asarray(b), 1e-5, strict=True)


def test_primitives_are_keys_and_belong_to_their_modules():
    assert lax.squeeze_p is lax.squeeze_p and lax.squeeze_p is not lax.reshape_p
    assert jiffy.make_jaxpr(lax.fma)(X, X, X).eqns[0].primitive is lax.fma_p
    assert jiffy.make_jaxpr(lax.linalg.cholesky)(SQUARE).eqns[-1].primitive is lax.linalg.cholesky_p
    assert all(hasattr(lax.linalg, name) for name in dir(jax.lax.linalg) if name.endswith("_p"))
    assert not hasattr(lax.linalg, "sin_p") and not hasattr(lax, "dot_p")


@pytest.mark.parametrize("wide, narrow", [("uint8", "uint4"), ("int16", "int2"), ("float32", "int4")])
def test_bitcasts_unpack_and_pack_parts_of_bytes(wide, narrow):
    x = np.array([[33, 127, 0], [1, 90, 64]], wide)
    want = np.asarray(jax.lax.bitcast_convert_type(x, narrow))
    for cast in (lax.bitcast_convert_type, jiffy.jit(lax.bitcast_convert_type, static_argnums=1)):
        assert_array_equal(cast(x, narrow), want, strict=True)
        assert_array_equal(cast(want, wide), x, strict=True)
    with pytest.raises(TypeError, match="cannot regroup"):
        lax.bitcast_convert_type(want[..., 1:], wide)


def test_rng_uniform_draws_anew_at_each_call_and_step():
    draw = jiffy.jit(lambda low: lax.map(lambda _: lax.rng_uniform(low, 3.0, (1000,)), np.arange(2)))
    first, second = np.asarray(draw(1.0)), np.asarray(draw(1.0))
    assert first.min() >= 1 and first.max() < 3 and abs(first.mean() - 2) < 0.15
    assert (first != second).any() and (first[0] != first[1]).any()
    assert set(lax.rng_uniform(np.int8(-2), np.int8(1), (500,)).tolist()) == {-2, -1, 0}
    masked = jiffy.checkpoint(lambda x: (x * (lax.rng_uniform(0.0, 1.0, x.shape) < 2)).sum())
    assert_array_equal(jiffy.grad(masked)(X), X**0)
