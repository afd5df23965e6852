"""A function that is exported with symbolic sizes gives, at each size, what the function itself gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax, nn, random
from numpy.testing import assert_allclose

W = np.linspace(-1, 1, 12, dtype="f").reshape(4, 3)
KERNEL = np.linspace(-1, 1, 24, dtype="f").reshape(3, 4, 2)
LAYOUT = ("NWC", "WIO", "NWC")


def picks(x):
    return (jnp.arange(x.shape[0] + 1) * 3) % x.shape[0]


# Each takes a float32[n, 4].
CASES = {
    "elementwise": lambda x: jnp.where(x > 0, jnp.tanh(x), x * x[:1]) + W[:, 0] + jax.scipy.special.gammaln(x * x + 1),
    "reshape": lambda x: (x.reshape(-1, 2).T.ravel(), x[None].squeeze(0), jnp.tile(x, (2, 1)), jnp.repeat(x, 2, 0)),
    "reductions": lambda x: (x.sum(0), x.max(0), x.min(), x.prod(1), x.argmax(0), (x > 0).any(0), jnp.cumsum(x, 0)),
    "moments": lambda x: (x.mean(), x.var(0), (x + W[:, 0]).std(), jnp.average(x, 0), nn.standardize(x)),
    "products": lambda x: (x @ W, x @ x.T, jnp.einsum("ij,kj,kl->il", x, x, x), jnp.outer(x, x), jnp.linalg.norm(x)),
    "joining": lambda x: (jnp.concatenate([x, x[1:]]), jnp.stack([x, x], 1), jnp.split(jnp.vstack([x, x]), 2)),
    "cutting": lambda x: (jnp.split(x, [2]), jnp.roll(x, 2, 0), jnp.flip(x), jnp.diff(x, axis=0)),
    "slices": lambda x: (x[1:] - x[:-1], x[2:] * x[:-2], x[:3], x[-2:], x[::2], x[1::3], x[: x.shape[0] // 2]),
    "slices backwards": lambda x: (x[::-1], x[::-2], x[3:0:-1], x[-2::-3]),
    "integers as indices": lambda x: (x[0], x[-1], x[2], x[x.shape[0] - 1], x[:, 1], x[jnp.array([0, -1])]),
    "gathers": lambda x: (x[picks(x)], jnp.take(x, picks(x) + 1, 0, mode="wrap"), x[jnp.arange(x.shape[0]), 1]),
    "updates": lambda x: (x.at[0].set(1), x.at[1:].add(x[:-1]), x.at[picks(x)].set(x[0]), x.at[::2].mul(2)),
    "dynamic slices": lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (3, 1), (1, 2)), (1, 0)),
    "padding": lambda x: (jnp.pad(x, 2), jnp.pad(x, 1, "edge"), jnp.pad(x, ((0, x.shape[0]), (0, 0)))),
    "creation": lambda x: (
        x[:, :1] * jnp.eye(x.shape[0]) + jnp.tril(x @ x.T, -1) + jnp.ones(x.shape[:1]),
        jnp.arange(1, x.shape[0], 2, dtype="f"),
        jnp.arange(x.shape[0], 0, -1),
        jnp.linspace(0, 1, x.shape[0]),
        nn.one_hot(picks(x), x.shape[0]),
        jnp.diagonal(x @ x.T),
    ),
    "size as a value": lambda x: (x / x.shape[0] * x.size**-0.5, jnp.array(x.shape), jnp.sqrt(x.shape[0])),
    "convolution": lambda x: [
        lax.conv_general_dilated(x[None], KERNEL, (stride,), "SAME", dimension_numbers=LAYOUT) for stride in (1, 2)
    ],
    "batched convolution": lambda x: lax.conv_transpose(x[:, None], KERNEL, (2,), "SAME"),
    "pooling": lambda x: (
        lax.reduce_window(x, -jnp.inf, lax.max, (3, 1), (2, 1), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (2, 2), (2, 2), "SAME"),
        lax.reduce_window(x, -jnp.inf, lax.max, (2, 1), (2, 1), "VALID"),
    ),
    "attention": lambda x: (nn.log_softmax(x, 0), nn.dot_product_attention(*[x[:, None]] * 3, is_causal=True)),
    "sorting": lambda x: (jnp.sort(x, 0), jnp.take_along_axis(x, jnp.argsort(x, 0), 0), lax.top_k(x.T, 1)),
    "random": lambda x: x * random.normal(random.key(0), x.shape) * random.bernoulli(random.key(1), 0.5, x.shape),
    "matrices": lambda x: jnp.linalg.solve(x[:, None] * x[:, :, None] + 4 * jnp.eye(4), x[..., None]),
    "integers in a VJP": lambda x: jax.vjp(lambda x, i: x[i], x, picks(x))[1](x[picks(x)])[0],
    "scan": lambda x: lax.scan(lambda c, row: (jnp.tanh(c + row), c * x.shape[0]), x[0], x),
    "cond and while": lambda x: (
        lax.cond(x.sum() > 0, lambda: x * 2, lambda: x - x.shape[0]),
        lax.fori_loop(0, x.shape[0], lambda i, total: total + x[i], jnp.zeros(4)),
    ),
    "vmap": lambda x: jax.vmap(lambda row: lax.cond(row[0] > 0, jnp.sin, jnp.cos, row)[row.argmax()] * x.T @ x)(x),
}


def with_gradient(function):
    def loss(x):
        return sum(jnp.sin(y).sum() for y in jax.tree.leaves(function(x)) if y.dtype == jnp.float32)

    return lambda x: (function(x), jax.grad(loss)(x))


def rows(text="n", **options):
    return jax.ShapeDtypeStruct((*export.symbolic_shape(text, **options), 4), jnp.float32)


@pytest.mark.parametrize("name", CASES)
def test_each_size_gives_what_the_function_gives(name):
    function = with_gradient(CASES[name])
    loaded = export.deserialize(export.export(jax.jit(function))(rows()).serialize())
    for n in (1, 2, 5):
        x = random.normal(random.key(n), (n, 4))
        with jax.disable_jit():
            found, wanted = loaded.call(x), function(x)
        for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            assert_allclose(a, b, rtol=2e-4, atol=2e-5)


def test_an_image_model_takes_any_batch_height_and_width():
    kernel = random.normal(random.key(0), (3, 3, 2, 2))

    def model(x):
        for stride in (2, 1, 2):
            x = lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = lax.reduce_window(jnp.tanh(x), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
        return x.mean()

    spec = jax.ShapeDtypeStruct(export.symbolic_shape("b, h, w, 2"), jnp.float32)
    loaded = export.deserialize(export.export(jax.jit(model))(spec).serialize(vjp_order=1))
    x = random.normal(random.key(1), (2, 37, 20, 2))
    with jax.disable_jit():
        assert_allclose(jax.grad(loaded.call)(x), jax.grad(model)(x), atol=1e-5)


NEED_THE_SIZE = {
    "len": len,
    "a loop": lambda x: [row for row in x],
    "a branch": lambda x: x if x.shape[0] > 3 else -x,
    "NumPy": lambda x: x * np.zeros(x.shape),
    "float": lambda x: x / float(x.shape[0]),
    "squeeze": jnp.squeeze,
    "a maximum of what may be empty": lambda x: x[1:].max(),
    "associative_scan": lambda x: lax.associative_scan(jnp.add, x),
}


@pytest.mark.parametrize("name", NEED_THE_SIZE)
def test_what_needs_the_size_is_refused(name):
    with pytest.raises(jax.errors.InconclusiveDimensionOperation, match="symbolic"):
        export.export(jax.jit(NEED_THE_SIZE[name]))(rows())


def test_a_symbolic_program_is_never_compiled():
    with pytest.raises(jax.errors.InconclusiveDimensionOperation):
        jax.jit(jnp.sin).lower(rows()).compile()
    with pytest.raises(TypeError, match="only in a call of an exported function"):
        jnp.asarray(rows().shape[0])


def test_a_check_that_tracing_left_open_is_made_by_the_call():
    exported = export.export(jax.jit(lambda x: lax.slice(x, (0, 0), (3, 4))))(rows())
    assert exported.call(jnp.ones((3, 4))).shape == (3, 4)
    with pytest.raises(TypeError, match="slice cannot take"):
        exported.call(jnp.ones((2, 4)))


def test_the_width_of_indices_is_checked_by_the_call():
    loaded = export.deserialize(export.export(jax.jit(lambda x: x[x[0, 0].astype(int)]))(rows()).serialize())
    for exported, name in ((loaded, "n"), (export.export(jax.jit(loaded.call))(rows("m")), "m")):
        with pytest.raises(ValueError, match=f"needs 2147483646 >= {name}"):
            jax.eval_shape(exported.call, jax.ShapeDtypeStruct((2**31, 4), jnp.float32))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(5,), (4,)], r"takes float32\[2\*a\] as args\[0\], but got float32\[5\]"),
        ([(4,), (2,)], "needs b >= 1"),
        ([(2,), (9,)], "needs a >= 2"),
        ([(4,), (5,)], r"needs 2\*floordiv\(b, 2\) >= b"),
        ([(4, 1), (4,)], r"but got float32\[4,1\]"),
    ],
)
def test_a_call_solves_for_the_sizes_and_checks_them(shapes, message):
    a, b = export.symbolic_shape("a, b", constraints=["a >= 2", "mod(b, 2) == 0"])
    specs = [jax.ShapeDtypeStruct((size,), jnp.float32) for size in (2 * a, a + b)]
    loaded = export.deserialize(export.export(jax.jit(lambda x, y: (a, y[a:].reshape(-1, 2))))(*specs).serialize())
    found, pairs = loaded.call(jnp.ones(6), jnp.arange(7.0))
    assert (found, pairs.tolist()) == (3, [[3, 4], [5, 6]])
    with pytest.raises(ValueError, match=message):
        loaded.call(*map(jnp.ones, shapes))


def test_variables_must_come_from_the_arguments_and_one_scope():
    with pytest.raises(ValueError, match=r"variables \['n'\].*cannot be found"):
        export.export(jnp.sin)(rows("n * n"))
    with pytest.raises(ValueError, match=r"variables \['m'\].*cannot be found"):
        export.export(jnp.sin)(rows(constraints=["n >= m"]))
    with pytest.raises(ValueError, match="different scopes"):
        export.export(jax.jit(lambda x, y: (x, y)))(rows(), rows())


def test_one_symbolic_function_calls_another():
    inner = export.export(jax.jit(lambda x: x[1] * x.shape[0]))(rows(constraints=["n >= 2"]))
    outer = export.export(jax.jit(lambda x: inner.call(jnp.vstack([x, x]))))(rows("m"))
    loaded = export.deserialize(outer.serialize(vjp_order=1))
    assert_allclose(jax.grad(lambda x: loaded.call(x).sum())(jnp.ones((3, 4)))[:, 0], [0, 6, 0])
    with pytest.raises(ValueError, match="needs n >= 2"):
        export.export(jax.jit(inner.call))(rows("m"))
