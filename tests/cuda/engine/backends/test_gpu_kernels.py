"""Each way of running work on the GPU, against the same program on the CPU."""

import math
import re
from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cuda.executable import llvm_text, program_and_schedule
from jiffy._engine.backends.cuda.libraries import routines
from jiffy._engine.compiler.loops.schedule import Loop, nests_in

CPU, GPU = jiffy.devices("cpu")[0], jiffy.devices("gpu")[0]
linalg = jiffy.scipy.linalg


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def agree(function, *args, tolerance=2e-5, calls=1):
    """The third call on the same addresses replays a graph."""
    jitted = jiffy.jit(function)
    expected, there = jitted(*jiffy.device_put(args, CPU)), jiffy.device_put(args, GPU)
    for _ in range(calls):
        for got, wanted in zip(*map(jiffy.tree.leaves, (jitted(*there), expected)), strict=True):
            assert (got.device, wanted.device, got.dtype) == (GPU, CPU, wanted.dtype)
            if jnp.issubdtype(got.dtype, jnp.inexact):
                got, wanted = np.asarray(got).astype(complex), np.asarray(wanted).astype(complex)
                scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-30)
                assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)
            else:
                assert_array_equal(got, wanted)
        got = None


def kernel_count(function, *args):
    return llvm_text(jiffy.make_jaxpr(function)(*args)).count("define ptx_kernel")


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


FUNCTIONS = {
    "elementwise": lambda x: (jnp.tanh(x) * x[:, :1] + x[:1], x > 0, (x * 9).astype(jnp.int8)),
    "views": lambda x: jnp.concatenate([x.T[::-1], jnp.pad(x.T, ((1, 2), (0, 0)))]),
    "rows": lambda x: (x.sum(1), x.max(1), (x > 1).any(1), x.argmax(1)),
    "columns": lambda x: (x.sum(0), x.min(0)),
    "everything": lambda x: (jnp.abs(x).sum(), (x > 0).sum()),
    "softmax": jiffy.nn.softmax,
    "layer norm": jiffy.grad(lambda x: jnp.sin(layer_norm(x)).sum()),
    "scans": lambda x: (x.cumsum(0), x.cumsum(1), lax.cummax(x, 1, reverse=True), (x > 0).cumsum(0)),
    "narrow floats": lambda x: jnp.exp(x.astype(jnp.bfloat16)) + x.astype(jnp.float16)[::-1],
    "random bits": lambda x: jiffy.random.bits(jiffy.random.key(1), x.shape),
}


@pytest.mark.parametrize("shape", [(3, 5), (33, 67), (5000, 20), (300, 1024), (9, 4096)], ids=str)
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_kernels(function, shape):
    agree(function, normal(*shape), tolerance=1e-4)


@pytest.mark.parametrize("function", [jiffy.nn.softmax, layer_norm, FUNCTIONS["elementwise"]])
def test_one_kernel_with_wide_accesses(function):
    text = llvm_text(jiffy.make_jaxpr(function)(normal(1024, 1024)))
    assert text.count("define ptx_kernel") == 1
    assert re.search(r"load <4 x float>, ptr \S+, align 16", text) and re.search(r"store <4 x float>.*align 16", text)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_angles_and_remainders(dtype):
    exponents = np.arange(15, np.finfo(dtype).maxexp)
    x = np.ldexp(np.random.default_rng(0).uniform(-1, 1, (3, exponents.size)), exponents).astype(dtype).ravel()
    x[0] = 6381956970095103 * 2.0**797 if dtype is np.float64 else 16367173 * 2.0**72  # The nearest to a right angle.
    with jiffy.enable_x64(True):
        for name in ("sin", "cos", "tan"):
            exact = np.array([float(getattr(mpmath, name)(angle)) for angle in x.tolist()])
            assert_allclose(jiffy.jit(getattr(jnp, name))(x), exact, rtol=4 * np.finfo(dtype).eps)
        assert np.isnan(jiffy.jit(jnp.sin)(np.array([np.inf, -np.inf, np.nan], dtype))).all()
        y = np.resize(np.array([3.3, -1e-20, 0, np.inf, np.nan, 7], dtype), x.size)
        with np.errstate(invalid="ignore"):
            assert_array_equal(jiffy.jit(lax.rem)(x, y), np.fmod(x, y))


@pytest.mark.parametrize("mode", ["drop", "clip"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int8, np.complex64])
@pytest.mark.parametrize("method", ["set", "add", "subtract", "max", "multiply"])
def test_scatters_with_repeated_and_stray_indices(method, dtype, mode):
    index = np.random.default_rng(0).integers(-450, 450, 1500)
    x, updates = (3 * normal(400, 3)).astype(dtype), (1 + normal(1500, 3) / 2).astype(dtype)
    agree(lambda x, i, u: getattr(x.at[i], method)(u, mode=mode), x, index, updates)


@pytest.mark.parametrize("shape, axis", [((3001,), 0), ((7, 300), 1), ((130, 9), 0)])
def test_sorting_is_stable(shape, axis):
    x = np.round(normal(*shape) * 4)
    x.flat[::17], x.flat[5::31] = np.nan, -0.0
    agree(lambda x: (jnp.argsort(x, axis), lax.top_k(x, 5), lax.sort((x > 0, x, -x), axis, num_keys=2)), x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8", "int64", "uint32", "bool", "complex64"])
@pytest.mark.parametrize("shape, axis", [((16400,), 0), ((40, 33, 13), 1)])
def test_large_sorts_are_radix_sorts(shape, axis, dtype):
    x = np.round(normal(*shape, dtype=np.float64) * 4) * (2.0**33 + 1 if dtype.endswith("64") else 1)
    if "float" in dtype:
        x.flat[::17], x.flat[5::31], x.flat[7::37], x.flat[3::41] = np.nan, -0.0, -np.nan, -np.inf
    x = x + 1j * x[::-1] if dtype == "complex64" else x if "float" in dtype else x.astype(np.int64)

    def orders(x):
        top = lax.top_k(x, 5)[1] if dtype != "complex64" else None
        return (
            jnp.argsort(x, axis),
            top,
            lax.sort((x == 0, x, lax.broadcasted_iota(int, shape, axis)), axis, num_keys=2)[2],
        )

    with jiffy.enable_x64(dtype in ("float64", "int64")):
        agree(orders, x := x.astype(jnp.dtype(dtype)))
        program, _ = program_and_schedule(jiffy.make_jaxpr(partial(jnp.argsort, axis=axis))(x), "sort")
    assert Loop not in map(type, program.actions)


@pytest.mark.parametrize("rows, columns", [(500, 16), (16, 500), (70, 70), (30, 9)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_small_products_with_a_loops_constants(rows, columns, batch):
    def descend(matrix, w):
        return lax.fori_loop(0, 3, lambda _, w: w - jnp.tanh(w @ matrix.T) @ matrix / 500, w)

    agree(descend, normal(rows, columns), normal(*batch, columns))


def test_a_loop_reads_its_constant_matrix_in_order():
    def descend(matrix, w):
        return lax.fori_loop(0, 9, lambda _, w: w - jnp.tanh(matrix @ w) @ matrix, w)

    _, schedule = program_and_schedule(jiffy.make_jaxpr(descend)(normal(500, 16), normal(16)), "descend")
    (loop,) = (step for step in schedule.steps if type(step) is Loop)
    reads = [load.access for step in loop.body for nest in nests_in(getattr(step, "body", ())) for load in nest.loads]
    assert {max(k for _, k in at.terms) for buffer, at in reads if buffer.count == 8000} == {500}


@pytest.mark.parametrize(
    "shape, order", [((256, 260), (1, 0)), ((301, 227), (1, 0)), ((17, 100, 43), (0, 2, 1)), ((20, 70, 50), (2, 1, 0))]
)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_transposes_go_tile_by_tile(shape, order, dtype):
    def turned(x, y):
        return x.transpose(order) * 2 + y

    x = normal(*shape) * 20
    agree(turned, *(args := (x.astype(dtype), x.transpose(order)[..., :1].astype(dtype))))
    (launch,) = program_and_schedule(jiffy.make_jaxpr(turned)(*args), "turned")[0].actions
    rows, columns = shape[-1], shape[order[-1]]
    threads_along = columns // math.gcd(columns, 4)
    assert launch.blocks == x.size // rows // columns * math.ceil(rows / 32) * math.ceil(threads_along / 8)


PRODUCTS = {
    "plain": ("ij,jk->ik", (70, 90), (90, 50)),
    "transposed": ("ji,kj->ki", (90, 70), (50, 90)),
    "batched": ("bij,bkj->bik", (3, 40, 60), (3, 50, 60)),
    "batch in the middle": ("ibj,jbk->bik", (40, 3, 60), (60, 3, 50)),
    "axes that do not merge": ("aicj,jkc->aik", (4, 20, 5, 12), (12, 50, 5)),
    "small": ("bij,bjk->bik", (500, 5, 6), (500, 6, 7)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.complex64, jnp.bfloat16])
@pytest.mark.parametrize("spec, left, right", PRODUCTS.values(), ids=PRODUCTS)
def test_products(spec, left, right, dtype):
    a, b = ((3 * normal(*shape)).astype(dtype) for shape in (left, right))
    with jiffy.enable_x64(True):
        tolerance = {np.float64: 1e-13, jnp.bfloat16: 1e-2}.get(dtype, 2e-6)
        agree(lambda a, b: jnp.einsum(spec, a, b) + 1, a, b, tolerance=tolerance, calls=3)


def test_tf32_only_when_asked_for():
    def reduced(precision):
        gradient = jiffy.grad(lambda x: jnp.matmul(x, x, precision=precision).sum())
        return [e.params.get("tf32", False) for e in jiffy.make_jaxpr(gradient)(x).eqns if "dot" in e.primitive.name]

    x = normal(256, 256)
    assert not any(reduced(None)) and all(reduced("tensorfloat32")) and all(reduced(lax.Precision.DEFAULT))
    with jiffy.default_matmul_precision("tensorfloat32"):
        assert all(reduced(None)) and not any(reduced("highest"))
        agree(lambda x: x @ x, x, tolerance=2e-3)


@pytest.mark.parametrize("groups, layout", [(1, ("NHWC", "HWIO", "NHWC")), (2, ("NCHW", "OIHW", "NCHW"))])
def test_convolutions_and_their_gradients(groups, layout):
    def loss(x, kernel):
        return jnp.sum(lax.conv_general_dilated(x, kernel, (1, 2), "SAME", None, None, layout, groups) ** 2)

    shapes = [(4, 12, 12, 8), (3, 3, 8, 16)] if groups == 1 else [(4, 8, 12, 12), (16, 4, 3, 3)]
    agree(jiffy.grad(loss, (0, 1)), *(normal(*shape) for shape in shapes))


@pytest.mark.parametrize("most_at_once", [800, routines.MOST_TRANSFORMED])
def test_fourier_transforms(most_at_once, monkeypatch):
    def transforms(x):
        z = jnp.fft.fft2(x)
        return z, jnp.fft.ifft(z), jnp.fft.rfftn(x), jnp.fft.irfft2(z * 1j, (12, 20)), jnp.fft.irfft(z + 1j, 31)

    def noted(xp, x, **params):
        sizes.append(x.size)
        return transform(xp, x, **params)

    sizes, transform = [], routines._fft
    monkeypatch.setattr(routines, "MOST_TRANSFORMED", most_at_once)
    monkeypatch.setattr(routines, "_fft", noted)
    agree(transforms, normal(3, 12, 30))
    assert sum(size > most_at_once for size in sizes) == (most_at_once == 800)  # `rfftn` is all one transform.


def reconstructed(x):
    values, vectors = jnp.linalg.eigh(x + x.mT)
    u, s, vh = jnp.linalg.svd(x[..., :100], full_matrices=False)
    return values, vectors * values[..., None, :] @ vectors.mT, s, u * s[..., None, :] @ vh


FACTORED = {
    "cholesky": lambda x: (jnp.linalg.cholesky(x @ x.mT + jnp.eye(130)), jnp.linalg.cholesky(x)),
    "solve": lambda x: (jnp.linalg.solve(x, x[..., :3] ** 2), jnp.linalg.slogdet(x), jnp.linalg.solve(x.mT, x)),
    "singular": lambda x: jnp.isfinite(jnp.linalg.inv(0 * x)).any(),
    "triangular": lambda x: [
        lax.linalg.triangular_solve(x / 30 + jnp.eye(130), x, left_side=left, lower=lower, transpose_a=flip)
        for left, lower, flip in np.indices((2, 2, 2)).reshape(3, -1).T.astype(bool).tolist()
    ],
    "spectra": reconstructed,
    "on the host": lambda x: (jnp.linalg.qr(x), linalg.expm(x[..., :9, :9])),
}


@pytest.mark.parametrize("function", FACTORED.values(), ids=FACTORED)
def test_factorisations(function):
    with jiffy.enable_x64(True):
        agree(function, normal(2, 130, 130, dtype=np.float64), tolerance=1e-9)


def oscillate(start, steps=30):
    def step(s, t):
        s = s + 0.05 * jnp.stack([s[1], jnp.cos(t) - s[0]])
        return s, s.sum()

    return lax.scan(step, start, jnp.arange(steps) / 9)


def collatz(n):
    step = lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1)  # noqa: E731
    return lax.while_loop(lambda s: s[0] > 1, step, (n, 0))[1]


def recur(h, w):
    def step(h, i):
        h = lax.cond(i % 3 == 0, jiffy.nn.softmax, lambda h: h - h.mean(), jnp.tanh(h @ w))
        return h, h.max()

    return lax.scan(step, h, jnp.arange(7))


IN_ONE_KERNEL = {
    "scalars": (jiffy.grad(lambda s: oscillate(s)[1].sum()), normal(2)),
    "small matrices": (recur, normal(4, 32), normal(32, 32)),
    "a lane each": (jiffy.vmap(oscillate), normal(3000, 2)),
    "lanes that stop apart": (jiffy.vmap(collatz), np.arange(1, 5001)),
    "the derivative of lanes that stop apart": (
        lambda x: jiffy.jvp(jiffy.vmap(partial(lax.while_loop, lambda y: y < 9, lambda y: y * y + 1)), (x,), (x,)),
        normal(5000),
    ),
    "nested lanes": (jiffy.vmap(lambda n: lax.fori_loop(0, 3, lambda i, m: collatz(m + i) + 1, n)), np.arange(1, 300)),
}


@pytest.mark.parametrize("case", IN_ONE_KERNEL.values(), ids=IN_ONE_KERNEL)
def test_a_loop_with_small_state_stays_on_the_device(case):
    agree(*case, tolerance=1e-4)
    assert Loop not in map(type, program_and_schedule(jiffy.make_jaxpr(case[0])(*case[1:]), "f")[0].actions)


LARGE_LOOPS = {
    "lanes that meet": lambda x: lax.fori_loop(0, 5, lambda i, y: jnp.roll(y, 1) + y / 2, x),
    "lanes that share a total": lambda x: lax.fori_loop(0, 5, lambda i, y: y - y.mean() + i, x),
    "many steps": lambda x: lax.fori_loop(0, 1101, lambda i, y: y[::-1] * 0.999 + 1, x),
    "a test of all lanes": lambda x: lax.while_loop(lambda y: (y < 1).any(), lambda y: y + 0.5, x),
    "a branch": lambda x: lax.fori_loop(0, 4, lambda i, y: lax.switch(i, [jnp.sin, jnp.flip, lambda y: y], y), x),
}


@pytest.mark.parametrize("function", LARGE_LOOPS.values(), ids=LARGE_LOOPS)
def test_loops_that_the_host_runs(function):
    agree(function, normal(17_000), calls=1 if function is LARGE_LOOPS["many steps"] else 3)


def test_callbacks_run_in_order_and_their_errors_reach_the_caller():
    def step(x, i):
        jiffy.debug.callback(lambda i: seen.append(int(i)), i, ordered=True)
        return jiffy.pure_callback(np.sqrt, x, x), None

    seen = []
    assert_allclose(jiffy.jit(lambda x: lax.scan(step, x, jnp.arange(3))[0])(jnp.full(5000, 256.0)), 2)
    assert seen == [0, 1, 2]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        jiffy.jit(lambda x: jiffy.pure_callback(lambda x: 1 / 0, x, x))(1.0)


def test_kernels_that_differ_only_in_their_operands_are_one_function():
    assert kernel_count(lambda xs: [jnp.tanh(x) for x in xs], [normal(5000)] * 10) == 1
