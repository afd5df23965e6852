"""The lax functions that are composed from primitives, each beside JAX's."""

import inspect

import jax
import ml_dtypes
import numpy as np
import pytest

import jiffy

# These are listed as missing in the documentation.
MISSING = "precv psend"


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


X, CUBE, IMAGES = floats(4, 6), floats(2, 3, 4), floats(2, 5, 6, 3)
EDGES = np.array([0.0, -0.0, np.nan, 1.0, -np.inf, -np.nan, np.inf, -0.0, 0.0, 1.0], np.float32)
NHWC = ("NHWC", "HWIO", "NHWC")


def argmax_of(m):
    def larger(a, b):
        keep = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return m.lax.select(keep, a[0], b[0]), m.lax.select(keep, a[1], b[1])

    return larger


def labelled(m, x):
    return (x, m.lax.broadcasted_iota("int32", x.shape, 1)), (np.float32(-np.inf), np.int32(0)), argmax_of(m)


def mapped(function):
    return lambda m, x: m.vmap(lambda v: function(m.lax, v), axis_name="i")(x)


def mapped_twice(function):
    return lambda m, x: m.vmap(m.vmap(lambda v: function(m.lax, v), axis_name="j"), axis_name="i")(x)


def gradient_inside(function):
    return lambda m, x: m.vmap(m.grad(lambda v: (function(m.lax, v * v) ** 2).sum()), axis_name="i")(x)


def rows_of(m):
    return m.lax.GatherDimensionNumbers((1,), (0,), (0,))


def ragged(numbers, ragged_axis, group_axes):
    return lambda m, *xs: m.lax.ragged_dot_general(
        *xs, m.lax.RaggedDotDimensionNumbers(numbers, [ragged_axis], group_axes)
    )


def call(name, *static, **options):
    return lambda m, *xs: getattr(m.lax, name)(*xs, *static, **options)


CASES = {
    "full weak": (lambda m: m.lax.full((2, 3), 1.5),),
    "full typed": (lambda m: m.lax.full((2,), 1.5, "int8"),),
    "full_like": (call("full_like", 2, shape=(3,)), X),
    "full_like weak": (lambda m: m.lax.full_like(1.0, 2),),
    "iota": (lambda m: m.lax.iota("float32", 4),),
    "shape_as_value": (lambda m: m.lax.shape_as_value((2, 3)),),
    "broadcast": (call("broadcast", (2,)), X),
    "broadcast_like": (call("broadcast_like"), floats(4), CUBE),
    "broadcast_to_rank": (call("broadcast_to_rank", 4), X),
    "reshape": (call("reshape", (8, 3), (1, 0)), X),
    "squeeze": (call("squeeze", (-1, 0)), floats(1, 3, 1)),
    "expand_dims": (call("expand_dims", (-1, 1)), X),
    "collapse": (call("collapse", -2), CUBE),
    "stack": (lambda m, x: m.lax.stack([x, x + 1], -1), X),
    "unstack": (call("unstack", 1), CUBE),
    "tile": (call("tile", (2, 3)), X),
    "slice_in_dim": (call("slice_in_dim", -5, None, 2, -1), X),
    "index_in_dim": (call("index_in_dim", -2, 1, False), X),
    "dynamic_slice vector": (call("dynamic_slice", (2, 3)), X, ints(-3, 9)),
    "dynamic_index_in_dim": (call("dynamic_index_in_dim", 1, False), X, np.int32(-2)),
    "dynamic_update_index_in_dim": (call("dynamic_update_index_in_dim", 1), X, floats(4), np.int32(-1)),
    "index_take": (call("index_take", (0, 2)), CUBE, ints([0, 3, -1], [1, 2, 5])),
    "gather default": (lambda m, x, i: m.lax.gather(x, i, rows_of(m), (1, 6)), X, ints([9], [-1])),
    "gather fill": (
        lambda m, x, i: m.lax.gather(x, i, rows_of(m), (1, 1), mode="fill"),
        ints([1], [2]),
        ints([9], [1]),
    ),
    "scatter_apply": (
        lambda m, x, i: m.lax.scatter_apply(
            x, i, m.lax.cos, m.lax.ScatterDimensionNumbers((1,), (0,), (0,)), update_shape=(5, 6)
        ),
        X,
        ints([1], [3], [1], [7], [1]),
    ),
    "mul out_dtype": (call("mul", out_dtype="int32"), np.int8([100, -7]), np.int8([100, 100])),
    "mulhi signed": (call("mulhi"), ints(-(2**31), 123456789, -5), ints(-(2**31), -987654321, 3)),
    "mulhi unsigned": (call("mulhi"), np.uint16([65535, 300]), np.uint16([65535, 400])),
    "reciprocal": (call("reciprocal"), X),
    "conj real": (call("conj"), X),
    "reduce_precision": (
        call("reduce_precision", 5, 10),
        np.float32([*EDGES, 65519, 65520, 6.1e-5, 6.2e-5, 1 + 2**-11]),
    ),
    "dot": (call("dot", preferred_element_type="int32"), np.int8([[100, 100]]), np.int8([100, 100])),
    "batch_matmul": (call("batch_matmul", "highest"), CUBE, floats(2, 4, 5)),
    "ragged_dot": (call("ragged_dot"), floats(7, 3), CUBE, ints(2, 4)),
    "ragged_dot summed": (ragged((([1], [0]), ([], [])), 1, []), X, floats(6, 2), ints(2, 0, 3)),
    "ragged_dot batched": (ragged((([2], [2]), ([0], [1])), 1, [0]), CUBE, floats(2, 2, 4, 5), ints([1, 2], [2, 0])),
    "scaled_dot": (
        lambda m, x, y, a, b: m.lax.scaled_dot(x, y, lhs_scale=a, rhs_scale=b, preferred_element_type="float32"),
        *map(np.round, (CUBE, floats(2, 4, 3), floats(2, 3, 2), floats(2, 2, 3))),
    ),
    "sort edges": (lambda m, x: m.lax.sort_key_val(x, m.lax.iota("int32", 10)), EDGES),
    "sort long edges": (lambda m, x: m.lax.sort_key_val(x, m.lax.iota("int32", 400)), np.tile(EDGES, 40)),
    "sort bfloat16": (call("sort"), np.tile(EDGES, 40).astype(ml_dtypes.bfloat16)),
    "top_k ties": (call("top_k", 5), np.tile(ints(3, -1, 3, 2), 100)),
    "approx_min_k": (call("approx_min_k", 2, 0), X),
    "cumlogsumexp edges": (call("cumlogsumexp"), np.float32([-np.inf, -np.inf, 0, 1000, np.inf, 3])),
    "cummax ties": (lambda m, x: m.grad(lambda v: (m.lax.cummax(v) * x).sum())(x), np.float32([1, 2, 2, 2, 0, 3, 3])),
    "associative_scan": (lambda m, x: m.lax.associative_scan(m.numpy.matmul, x, reverse=True), floats(7, 2, 2)),
    "associative_scan tree": (
        lambda m, x: m.lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x, x), axis=-1),
        X,
    ),
    "map": (lambda m, x: m.lax.map(lambda v: {"sum": v.sum()}, x), X),
    "map batches": (lambda m, x: m.lax.map(lambda v: (v[0] * v[1], 1.0), (x, x), batch_size=3), floats(7, 2)),
    "reduce built in": (lambda m, x: m.lax.reduce(x, np.float32(0.5), m.lax.max, (0,)), X),
    "reduce pairs": (lambda m, x: m.lax.reduce(*labelled(m, x), (1,)), floats(3, 7)),
    "reduce nothing": (lambda m, x: m.lax.reduce(x, np.float32(1), lambda a, b: a * b * 1, (0,)), floats(0, 2)),
    "reduce_window pairs": (lambda m, x: m.lax.reduce_window(*labelled(m, x), (1, 3), (1, 2), "SAME"), X),
    "reduce_window start": (lambda m, x: m.lax.reduce_window(x, 0.25, m.lax.max, (2, 2), (1, 1), "SAME_LOWER"), X),
    "max pool ties": (
        lambda m, x: m.grad(lambda v: m.lax.reduce_window(v, -np.inf, m.lax.max, (2, 3), (1, 2), "SAME").sum())(x),
        np.round(X),
    ),
    "conv": (call("conv", (2, 1), "SAME"), IMAGES, floats(2, 5, 2, 2)),
    "conv layout": (
        call("conv_general_dilated", (1, 2), "SAME", None, (2, 1), ("NHWC", "WOHI", "CWNH")),
        IMAGES,
        floats(2, 4, 3, 3),
    ),
    "conv_transpose same": (call("conv_transpose", (2, 3), "SAME"), IMAGES, floats(4, 2, 3, 2)),
    "conv_transpose valid": (call("conv_transpose", (2, 3), "VALID", (2, 1), NHWC, True), IMAGES, floats(3, 2, 2, 3)),
    "conv_transpose pairs": (
        call("conv_transpose", (2,), [(1, 0)], use_consistent_padding=True),
        CUBE,
        floats(3, 4, 2),
    ),
    "patches": (
        call("conv_general_dilated_patches", (2, 3), (1, 2), "SAME", None, (2, 1), ("NHWC", "WHIO", "CNHW")),
        IMAGES,
    ),
    "local": (
        call("conv_general_dilated_local", (2, 2), "VALID", (2, 2), None, None, NHWC),
        IMAGES,
        floats(2, 3, 12, 4),
    ),
    "rng_bit_generator": (call("rng_bit_generator", (2, 3), "uint8"), np.arange(4, dtype=np.uint32)),
    "tokens": (lambda m, x: (m.lax.after_all(m.lax.create_token()), m.lax.dce_sink(x), x)[1:], X),
    "fft of reals": (call("fft", "fft", (6,)), X),
    "platform_dependent": (lambda m, x: m.lax.platform_dependent(x, cpu=m.lax.neg, default=m.lax.abs), X),
    "composite": (lambda m, x: m.lax.composite(lambda v, *, by: v * by, name="my.scale")(x, by=3.0), X),
    "psum tree": (mapped(lambda lax, v: lax.psum({"a": v, "b": v > 0}, "i")), X),
    "psum size": (mapped(lambda lax, v: v[: lax.psum(1, "i")] * lax.axis_size("i")), X),
    "pmean": (
        mapped_twice(lambda lax, v: (lax.pmean(v, ("i", "j")), lax.pmax(v, "i"), lax.axis_index(("j", "i")))),
        CUBE,
    ),
    "all_gather": (
        mapped_twice(lambda lax, v: (lax.all_gather(v, "i", axis=1), lax.all_gather(v, "j", tiled=True))),
        CUBE,
    ),
    "psum_scatter": (mapped(lambda lax, v: lax.psum_scatter(v, "i", scatter_dimension=1, tiled=True)), CUBE),
    "all_to_all": (mapped(lambda lax, v: lax.all_to_all(v, "i", 1, 0, tiled=True)), CUBE),
    "all_to_all outer": (mapped_twice(lambda lax, v: lax.all_to_all(v, "i", 0, 1)), floats(2, 3, 2, 5)),
    "pswapaxes": (mapped(lambda lax, v: lax.pswapaxes(v, "i", 1)), floats(3, 2, 3)),
    "pshuffle": (mapped(lambda lax, v: lax.pshuffle(v, "i", [2, 0, 3, 1])), X),
    "psum gradient": (gradient_inside(lambda lax, v: lax.psum(v, "i")), X),
    "all_gather gradient": (gradient_inside(lambda lax, v: lax.all_gather(v, "i") * v), X),
    "ppermute gradient": (gradient_inside(lambda lax, v: lax.pshuffle(v, "i", [2, 0, 3, 1]) * v), X),
    "all_to_all gradient": (gradient_inside(lambda lax, v: lax.all_to_all(v, "i", 0, 0) * v), floats(3, 3, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    function, *values = CASES[name]
    expected = jax.tree.leaves(jax.jit(lambda *xs: function(jax, *xs))(*values))
    values = [jiffy.numpy.asarray(x) for x in values]
    for result in (function(jiffy, *values), jiffy.jit(lambda *xs: function(jiffy, *xs))(*values)):
        for a, b in zip(jiffy.tree.leaves(result), expected, strict=True):
            assert (a.shape, a.dtype, a.weak_type) == (b.shape, b.dtype, b.weak_type)
            np.testing.assert_allclose(np.asarray(a).astype(complex), np.asarray(b).astype(complex), 2e-5, 2e-5)


def test_names_and_signatures():
    def parameters(function, shared):
        plain = (int, float, str, tuple, type(None))
        found = [p for p in inspect.signature(function).parameters.values() if p.name in shared]
        return [(p.name, p.kind, p.default if isinstance(p.default, plain) else ...) for p in found]

    names = {name for name in dir(jax.lax) if not name.startswith("_") and not name.endswith("_p")}
    assert names - set(dir(jiffy.lax)) == set(MISSING.split())
    functions = [name for name in names - set(MISSING.split()) if inspect.isfunction(getattr(jax.lax, name))]
    known = {f: inspect.signature(getattr(jax.lax, f)).parameters for f in functions}  # Later releases add others.
    different = [
        f for f in functions if parameters(getattr(jiffy.lax, f), known[f]) != parameters(getattr(jax.lax, f), known[f])
    ]
    assert set(different) <= {"random_gamma_grad"}  # JAX's takes *args.


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(1, 2), (0, 1)]])
def test_shape_arithmetic(padding):
    for name in ("conv_general_shape_tuple", "conv_transpose_shape_tuple"):
        arguments = (2, 9, 8, 3), (3, 2, 3, 4), (2, 3), padding, NHWC
        assert getattr(jiffy.lax, name)(*arguments) == getattr(jax.lax, name)(*arguments)
    pairs = jiffy.lax.padtype_to_pads((9, 8), (3, 2), (2, 3), padding) if isinstance(padding, str) else padding
    arguments = (9, 8), (3, 2), (2, 3), pairs, (2, 1), (1, 3)
    assert jiffy.lax.reduce_window_shape_tuple(*arguments) == jax.lax.reduce_window_shape_tuple(*arguments)
