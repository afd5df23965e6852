"""`out_sharding`, `sharding` and `device` lay out a result and leave its values alone."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, ops, random
from jax.nn import initializers
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

A = np.random.default_rng(0).uniform(1, 2, (4, 4)).astype(np.float32)
KEY, IDS, SIZES = random.key(0), np.array([2, 0, 0, 3]), np.array([1, 1, 0, 2])
GRID = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
ROWS, COLUMNS = NamedSharding(GRID, P("y")), NamedSharding(GRID, P(None, "x"))
PRODUCT = (((1,), (0,)), ((), ()))
BY_ROWS, SCATTERS = lax.ScatterDimensionNumbers((1,), (0,), (0,)), ("", "_add", "_sub", "_mul", "_min", "_max")
UPDATES = "set add subtract multiply divide power min max".split()
PLAIN_SAMPLERS = "bits cauchy exponential gumbel laplace logistic maxwell normal rademacher uniform".split()
ONE_PARAMETER_SAMPLERS = "chisquare gamma loggamma lognormal pareto poisson rayleigh t wald".split()


def ragged(x, y, dimensions, ragged_axis):
    numbers = lax.RaggedDotDimensionNumbers(dimensions, (ragged_axis,), ())
    return partial(lax.ragged_dot_general, x, y, SIZES, numbers)


def calls(x):
    """Calls of a 4 by 4 array that lack only the layout, with one for each way that a function has of returning."""
    stack = jnp.stack([x] * 4)
    return [
        *(partial(f, (4, 4)) for f in (jnp.zeros, jnp.ones, jnp.empty)),
        *(partial(f, x) for f in (jnp.zeros_like, jnp.ones_like, jnp.empty_like, jnp.array, jnp.asarray, jnp.ravel)),
        *(partial(f, (4, 4), x[0, 0], dtype) for f in (jnp.full, lax.full) for dtype in (None, "float32")),
        *(partial(f, x, x[0, 0], dtype) for f in (jnp.full_like, lax.full_like) for dtype in (None, "float32")),
        *(partial(jnp.arange, *args) for args in ((4,), (1, 9, 2), (4.0,), (0, 4, 1, "float32"), (1, 5, 1, "float32"))),
        *(partial(jnp.linspace, 0, stop, 4) for stop in (1, x[0, 0])),
        *(partial(jnp.astype, given, "float32") for given in (x, A)),
        *(partial(jnp.from_dlpack, given) for given in (x, A)),
        partial(jnp.asarray, [1, 2, 3, 4]),
        partial(jnp.eye, 4),
        partial(jnp.fft.fftfreq, 4),
        partial(jnp.fft.rfftfreq, 6),
        *(partial(jnp.reshape, x, (2, 8), order) for order in "CF"),
        partial(jnp.ravel, x, "F"),
        *(partial(jnp.broadcast_to, x, shape) for shape in ((4, 4), (2, 4, 4))),
        *(partial(jnp.repeat, x, counts, 0) for counts in (2, (1, 1, 0, 2))),
        *(partial(jnp.repeat, x, SIZES, 1, total_repeat_length=length) for length in (0, 4)),
        *(partial(jnp.dot, x, other) for other in (x, 2.0)),
        *(partial(jnp.matmul, x, other) for other in (x, stack)),
        *(partial(f, x, x, axes=1) for f in (jnp.tensordot, jnp.linalg.tensordot)),
        partial(jnp.einsum, "ij,jk,kl->li", x, x, x),
        *(partial(f, x, 0.3, 0) for f in (jnp.percentile, jnp.nanpercentile, jnp.quantile, jnp.nanquantile)),
        *(partial(f, x, (0,)) for f in (jnp.sum, jnp.max, lax.reduce_max, lax.reduce_min)),
        *(partial(f, 1, stop, 4) for f in (jnp.logspace, jnp.geomspace) for stop in (2, x[0, 0])),
        partial(jnp.take, x, IDS, 0),
        *(partial(jnp.take_along_axis, x, indices, 1) for indices in (IDS[:, None], np.zeros((4, 0), int))),
        partial(jax.nn.one_hot, IDS, 4),
        partial(jnp.histogram, x, 4),
        partial(lax.gather, x, IDS[:, None], lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 4)),
        *(partial(getattr(lax, f"scatter{name}"), x, IDS[:, None], x, BY_ROWS) for name in SCATTERS),
        partial(lax.scatter_apply, x, IDS[:, None], jnp.sin, BY_ROWS, update_shape=(4, 4)),
        *(partial(jnp.bincount, IDS, weights, length=4) for weights in (None, x[0])),
        partial(x.reshape, 2, 8),
        partial(x.astype, "float16"),
        partial(x.flatten),
        partial(x.at[IDS].get),
        *(partial(getattr(x.at[1], name), x[0] + 1, unique_indices=True) for name in UPDATES),
        partial(lax.empty, (4, 4), "float32"),
        partial(lax.broadcasted_iota, "int32", (4, 4), 0),
        partial(lax.broadcast, x, (2,)),
        partial(lax.broadcast_in_dim, x, (4, 2, 4), (0, 2)),
        partial(lax.reshape, x, (2, 8)),
        partial(lax.dot, x, x),
        *(partial(lax.dot_general, x, x, PRODUCT, precision) for precision in (None, "BF16_BF16_F32")),
        partial(lax.conv_general_dilated, stack, stack, (1,), "SAME"),
        partial(lax.ragged_dot, x, stack, SIZES),
        ragged(x, x, PRODUCT, 1),
        ragged(stack, stack, (((2,), (1,)), ((0,), (0,))), 0),
        partial(lax.reduce_sum, x, (0,)),
        partial(lax.reduce, x, 0.0, lax.add, (0,)),
        *(partial(getattr(ops, f"segment_{name}"), x, IDS, 4) for name in ("sum", "max", "min")),
        partial(ops.segment_prod, x, np.arange(4), 4, unique_indices=True),
        *(partial(getattr(random, name), KEY, (4, 4)) for name in PLAIN_SAMPLERS),
        *(partial(getattr(random, name), KEY, x) for name in ONE_PARAMETER_SAMPLERS),
        *(partial(f, KEY, x, x + 1) for f in (random.beta, random.f, random.truncated_normal)),
        *(partial(random.bernoulli, KEY, x / 2, mode=mode) for mode in ("low", "high")),
        *(partial(random.categorical, KEY, x, replace=replace) for replace in (True, False)),
        *(partial(random.permutation, KEY, x, independent=independent) for independent in (True, False)),
        partial(random.normal, KEY, (4,), "complex64"),
        partial(random.uniform, KEY, (4, 4), maxval=x),
        partial(random.gumbel, KEY, (4,), mode="high"),
        partial(random.randint, KEY, (4,), 0, 9),
        partial(random.geometric, KEY, x / 2),
        partial(random.dirichlet, KEY, x),
        partial(random.triangular, KEY, 0, x, 3),
        partial(random.generalized_normal, KEY, 3.0, (4,)),
        partial(random.multivariate_normal, KEY, x, np.eye(4)),
        partial(random.orthogonal, KEY, 4),
        partial(random.ball, KEY, 4),
        *(partial(f, KEY, (4, 4)) for f in (initializers.zeros, initializers.ones, initializers.he_normal())),
    ]


def keywords(function):
    return [name for name in ("out_sharding", "sharding", "device") if name in inspect.signature(function).parameters]


CALLS = calls(jnp.asarray(A))
CASES = [
    pytest.param(number, keyword, id=f"{call.func.__name__}-{number}-{keyword}")
    for number, call in enumerate(CALLS)
    for keyword in keywords(call.func)
]


def test_every_function_that_takes_a_layout_is_called():
    modules = jnp, jnp.linalg, jnp.fft, lax, ops, random, jax.nn, initializers
    public = [getattr(module, name) for module in modules for name in module.__all__]
    called = {call.func for call in CALLS} | {lax.rng_bit_generator}  # Its layout is that of its second result.
    assert {f for f in public if inspect.isfunction(f) and keywords(f)} <= called


def test_generated_bits_are_laid_out():
    assert lax.rng_bit_generator(jnp.zeros(4, "uint32"), (4, 4), out_sharding=ROWS)[1].sharding == ROWS


@pytest.mark.parametrize("number, keyword", CASES)
def test_eagerly(number, keyword):
    got, want = CALLS[number](**{keyword: ROWS}), CALLS[number]()
    if type(got) is tuple:  # A histogram's layout is that of its counts.
        got, want = got[0], want[0]
    assert got.sharding == ROWS != want.sharding and got.weak_type == want.weak_type
    assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("number, keyword", CASES)
def test_tracing_records_the_layout(number, keyword):
    program = jax.make_jaxpr(lambda x: calls(x)[number](**{keyword: ROWS}))(A)
    assert program.eqns[-1].params["sharding"] == ROWS and program.eqns[-1].outvars == program.jaxpr.outvars[:1]


FAMILIES = {
    "zeros": lambda x, s: jnp.zeros(x.shape, out_sharding=s),
    "full": lambda x, s: jnp.full(x.shape, x[0, 0], device=s),
    "constant": lambda x, s: jnp.asarray(A, out_sharding=s),
    "asarray": lambda x, s: jnp.asarray(x, out_sharding=s),
    "reshape": lambda x, s: x.reshape(2, 8, out_sharding=s),
    "einsum": lambda x, s: jnp.einsum("ij,jk", x, x, out_sharding=s),
    "get": lambda x, s: x.at[IDS].get(out_sharding=s),
    "add": lambda x, s: x.at[IDS].add(x * x, out_sharding=s),
    "uniform": lambda x, s: random.uniform(KEY, x.shape, maxval=x, out_sharding=s),
    "initializer": lambda x, s: initializers.normal(x[0, 0])(KEY, x.shape, None, s),
}


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("layout", [COLUMNS, COLUMNS.spec], ids=["sharding", "spec"])
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_under_jit_and_grad(family, layout, run):
    def loss(x, layout):
        y = family(x, layout)
        return jnp.sum(y * y), y

    want_slopes, want = jax.grad(loss, has_aux=True)(jnp.asarray(A), None)
    with jax.set_mesh(GRID):
        alone = run(lambda x: family(x, layout))(jnp.asarray(A))
        # The operand is cut the other way, so a result that followed it would be told apart.
        slopes, beside = run(jax.grad(partial(loss, layout=layout), has_aux=True))(jax.device_put(A, ROWS))
    assert alone.sharding == beside.sharding == COLUMNS
    assert_allclose([alone, beside], [want, want], rtol=1e-5)
    assert_allclose(slopes, want_slopes, rtol=1e-5)


def test_later_operations_follow_the_layout():
    def shifted():
        return jnp.zeros((4, 4), out_sharding=COLUMNS) + 1

    assert shifted().sharding == jax.jit(shifted)().sharding == COLUMNS


def test_inside_maps_and_loops_values_are_unchanged():
    def square(x, layout=ROWS):
        return jnp.dot(x, x, out_sharding=layout)

    assert_allclose(jax.vmap(square)(np.stack([A] * 3)), [A @ A] * 3, rtol=1e-5)
    assert_allclose(lax.fori_loop(0, 2, lambda _, x: square(x), A), np.linalg.matrix_power(A, 4), rtol=1e-5)
    with jax.set_mesh(GRID):
        mapped = jax.shard_map(partial(square, layout=P()), in_specs=P("x", "y"), out_specs=P("x", "y"))
        assert_allclose(mapped(A)[:2, 2:], A[:2, 2:] @ A[:2, 2:], rtol=1e-5)


def test_keys_and_several_results():
    keys = random.split(KEY, (4, 2))
    assert random.permutation(KEY, keys, independent=True, out_sharding=ROWS).sharding == ROWS
    sums = lax.reduce((A, A), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,), ROWS)
    assert [each.sharding for each in sums] == [ROWS, ROWS]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jnp.zeros(4, device=ROWS, out_sharding=ROWS), "just one"),
        (lambda: jnp.zeros(3, out_sharding=ROWS), "3"),
        (lambda: jnp.ravel(A, out_sharding="x"), "Sharding"),
    ],
)
def test_a_layout_that_cannot_be_met_is_refused(call, message):
    with pytest.raises(ValueError, match=f"test_out_sharding.py.*{message}"):
        call()


def test_a_bare_spec_needs_a_mesh():
    with pytest.raises(ValueError, match="not found in mesh"):
        random.normal(KEY, (4,), out_sharding=P("x"))
