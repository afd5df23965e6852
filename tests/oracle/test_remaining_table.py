"""Every row of `remaining_rows` beside JAX. Rows with arrays are also compiled, mapped and differentiated."""

import jax
import numpy as np
import pytest
import scipy.special
from remaining_rows import ROWS

import jiffy
from jiffy.test_util import check_grads

WITH_ARRAYS = [row for row in ROWS if row.arrays]
# JAX has the first three only on accelerators or across devices, and its Bernoulli numbers are good to six digits.
OTHER_REFERENCES = {
    "pbroadcast": lambda x: np.broadcast_to(x[2], x.shape),
    "pcast": lambda x: x,
    "scaled_matmul": lambda x, y, x_scales, y_scales: (x * x_scales) @ (y * y_scales).mT,
    "bernoulli": lambda: scipy.special.bernoulli(8),
    # These two are newer than the JAX that is the oracle.
    "minmax": lambda x: (x.min(1, initial=0), x.max(1, initial=0.5)),
    "top_k": lambda x: [
        (-np.sort(-x, 0)[:2], np.int32(np.argsort(-x, 0)[:2])),
        (x.min(1, keepdims=True), np.int32(x.argmin(1, keepdims=True))),
    ],
}


def over(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: f"{row.module}.{row.name}")


@pytest.fixture(autouse=True)
def double_precision():
    with jiffy.enable_x64(True), jax.enable_x64(True):
        yield


def assert_same(got, want, tolerance):
    (got, got_shape), (want, want_shape) = (jiffy.tree.flatten(result) for result in (got, want))
    assert len(got) == len(want) and got_shape.num_nodes == want_shape.num_nodes
    for a, b in zip(got, want):
        if isinstance(b, (jax.Array, jiffy.Array, np.ndarray)):
            np.testing.assert_allclose(np.asarray(a), np.asarray(b), tolerance, tolerance, strict=True)
        else:
            assert a == b


def ours(row):
    return lambda *arrays: row.bound(jiffy)(*map(jiffy.numpy.asarray, arrays))


@over(ROWS)
def test_eager_result_is_jaxs(row):
    reference = OTHER_REFERENCES.get(row.name) or (jax.jit(row.bound(jax)) if row.arrays else row.bound(jax))
    assert_same(ours(row)(*row.arrays), reference(*row.arrays), row.tolerance)


@over(WITH_ARRAYS)
def test_compiled_map_equals_an_eager_loop(row):
    lanes = row.arrays, [x * 0.75 if x.dtype.kind == "f" else x for x in row.arrays]
    mapped = jiffy.jit(jiffy.vmap(ours(row)))(*map(np.stack, zip(*lanes)))
    assert_same(mapped, jiffy.tree.map(lambda *xs: np.stack(xs), *(ours(row)(*lane) for lane in lanes)), row.tolerance)


@over([row for row in WITH_ARRAYS if row.smooth and row.arrays[0].dtype.kind == "f"])
def test_derivatives_match_differences(row):
    def floats_of(*arrays):
        return [leaf for leaf in jiffy.tree.leaves(ours(row)(*arrays)) if leaf.dtype.kind == "f"]

    # odeint is differentiated by its adjoint equation, which gives reverse mode alone.
    check_grads(floats_of, row.arrays, 1, modes=["rev"] if row.name == "odeint" else ["fwd", "rev"], eps=1e-5)
