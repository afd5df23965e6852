"""Generated programs for what the compiler does to large arrays: layouts, tiles, tables and loops over blocks.

The sizes from which it does so are lowered, so that the programs are small and yet have many blocks, some ragged.
"""

import math
import random
from contextlib import ExitStack
from unittest import mock

import numpy as np

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cpu.codegen import tiling
from jiffy._engine.backends.cpu.expansions import fourier, products, radix_sorts, scatters, sorts
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.compiler.graph import fusion, lanes, layouts, outer_products, row_blocks, stacked_products
from jiffy._engine.compiler.memory import donations

LOWERED = {
    CpuTarget: {
        "worth_sharing": 200, "blocks_worth_sharing": 200, "smallest_share": 50,
        "longest_sum": 32, "first_cache_bytes": 1024,
        "uncached_bytes": 4096,
        "long_row_bytes": 128, "streamed_run_bytes": 128, "most_block_bytes": 32 << 10, "large_elements": 256,
    },
    tiling: {"STREAMED_SUM": 16, "FEWEST_BLOCK_ROWS": 12},
    products: {"FEW_PARTIAL_BYTES": 0, "SYMMETRIC_BLOCK": 17, "FEWEST_SYMMETRIC_TERMS": 4, "FEWEST_REUSES": 2},
    fourier: {"LARGEST_TABLE": 64},
    scatters: {"BATCH": 16, "RANGE_BYTES": 256},
    sorts: {"LONGEST_NETWORK": 64, "CHUNK": 100},
    radix_sorts: {"CHUNK": 100},
    fusion: {"FEWEST_SEAMED": 64},
    layouts: {"FEWEST_ELEMENTS": 32},
    lanes: {"LEAST_WORK": 0, "BLOCK_STEP_WORK": 16, "ROUND_WORK": 1, "FEWEST_STEPS": 3, "FEWEST_PRODUCT_ROWS": 5},
    row_blocks: {"HUGE_BYTES": 4096, "BLOCK_BYTES": 512, "FEWEST_ROWS": 7},
    outer_products: {"FEWEST_ELEMENTS": 512},
    stacked_products: {"FEWEST_ELEMENTS": 4},
    donations: {"FEWEST_BYTES": 8},
}  # fmt: skip
LENGTHS = (1, 2, 2, 3, 4, 5, 7, 8, 9, 12, 14, 16, 17, 24, 33, 48, 64, 74, 100, 131, 256, 300)
DRAWS = []


def draws(function):
    DRAWS.append(function)
    return function


def shape_of(r, rank, least=1, most=20_000):
    while not least <= math.prod(shape := tuple(r.choices(LENGTHS, k=rank))) <= most:
        pass
    return shape


def array(r, shape, dtype):
    numbers = np.random.default_rng(r.getrandbits(32))
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return numbers.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    x = numbers.uniform(-1, 1, shape)
    return (x + 1j * numbers.uniform(-1, 1, shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def shuffled(r, items):
    return r.sample(list(items), len(items))


def maybe_differentiated(r, function, args):
    floats = [n for n, x in enumerate(args) if x.dtype.kind == "f"]
    if not floats or r.random() < 0.5:
        return function, args

    def loss(*args):
        return sum(jnp.mean(abs(y) ** 2) for y in jiffy.tree.leaves(function(*args)) if y.dtype.kind in "fc")

    return jiffy.value_and_grad(loss, floats), args


@draws
def product(r, real):
    while True:
        letters = iter("abcdefgh")
        batch, rows, columns, summed = ([next(letters) for _ in range(r.randint(n // 3, 2))] for n in range(4))
        size = {letter: r.choice(LENGTHS) for letter in batch + rows + columns + summed}
        if 100 < math.prod(size.values()) < 500_000:
            break
    parts = [batch + rows + summed, batch + summed + columns, batch + rows + columns]
    parts = [shuffled(r, part) if r.random() < 0.4 else part for part in parts]
    dtype = r.choice([real, real, real, np.result_type(real, np.complex64), np.int8, np.int16, np.int32])
    other, wide = (
        np.int8 if r.random() < 0.2 else dtype,
        np.promote_types(dtype, np.int32) if np.dtype(dtype).kind == "i" else dtype,
    )
    args = [array(r, [size[a] for a in part], kind) for part, kind in zip(parts, (dtype, other, wide))]
    finish = r.choice(
        [lambda y, z: y, lambda y, z: y + z, lambda y, z: y * 3 - z[..., :1] if z.ndim else y, lambda y, z: y * y]
    )
    steps, spec = r.choice([1, 1, 3]), "{},{}->{}".format(*map("".join, parts))

    def function(x, y, z):
        def step(n, z):
            return finish(jnp.einsum(spec, x + n.astype(dtype), y.astype(dtype), preferred_element_type=wide), z)

        return lax.fori_loop(0, steps, step, z)

    return maybe_differentiated(r, function, args)


@draws
def narrow_transpose(r, real):
    shape = shape_of(r, r.randint(2, 4), 64)
    order = shuffled(r, range(len(shape)))
    return lambda x: x.transpose(order) + 1, [array(r, shape, r.choice([np.int8, np.int16]))]


@draws
def several_results(r, real):
    shape = shape_of(r, r.randint(1, 3), 20)
    formulas = [
        lambda x, y: x + y / 2, lambda x, y: x * y, lambda x, y: jnp.exp(y), lambda x, y: x - y.mean(-1, keepdims=True),
        lambda x, y: y[::-1] - x, lambda x, y: jnp.where(x.real > 0, y, x), lambda x, y: x[..., :1] * y, lambda x, y: y,
    ]  # fmt: skip
    steps = [(r.choice(formulas), r.randrange(n + 3), r.randrange(n + 3)) for n in range(r.randint(2, 5))]

    def function(*values):
        for formula, first, second in steps:
            values += (formula(values[first], values[second]) / 2,)
        return values[-3:]

    dtype = r.choice([real, real, np.result_type(real, np.complex64)])
    return function, [array(r, shape, dtype) for _ in range(3)]


@draws
def gram(r, real):
    side = r.choice(
        [lambda x: x @ x.T, lambda x: x.T @ x, lambda x: jnp.einsum("ik,jk->ij", x, x), lambda x: x @ x[::-1].T]
    )
    return side, [array(r, r.choices(LENGTHS[10:-2], k=2), real)]


@draws
def convolution(r, real):
    rank, groups = r.choice([1, 2]), r.choice([1, 1, 1, 2])
    names = [tuple(shuffled(r, range(rank + 2))) for _ in range(3)]
    inputs, outputs, window = r.choice([1, 3, 8, 20]), r.choice([1, 2, 7, 14, 24]), r.choice([1, 2, 3])
    sizes = (
        (r.choice([1, 3]), inputs * groups, *r.choices([6, 7, 14], k=rank)),
        (outputs * groups, inputs, *[window] * rank),
    )
    args = [array(r, [shape[spec.index(axis)] for axis in range(rank + 2)], real) for shape, spec in zip(sizes, names)]
    strides, dilation, padding = r.choices([1, 2], k=rank), r.choices([1, 2], k=rank), r.choice(["SAME", "VALID"])
    numbers = lax.ConvDimensionNumbers(*names)
    return maybe_differentiated(
        r,
        lambda x, w: jnp.tanh(lax.conv_general_dilated(x, w, strides, padding, None, dilation, numbers, groups) / 8),
        args,
    )


@draws
def movement(r, real):
    rank = r.randint(2, 4)

    def move():
        axis, order, shift, before = r.randrange(rank), shuffled(r, range(rank)), r.randint(-3, 3), r.randint(0, 2)
        along = (slice(None),) * axis
        widths = [(before, 1) if n == axis else (0, 0) for n in range(rank)]
        return r.choice([
            lambda x: x.transpose(order),
            lambda x: x.transpose(order) * 2 + jnp.ones(x.shape).transpose(order),
            lambda x: jnp.roll(x, shift, axis) - jnp.roll(x, 1, -1) * x,
            lambda x: jnp.pad(x, widths)[(*along, slice(before + 1, None))] + x,
            lambda x: jnp.pad(x, widths) * jnp.pad(x[::-1], widths),
            lambda x: jnp.stack([x, x * x, -x], axis + 1).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])[:, :40],
            lambda x: x - x.mean(axis, keepdims=True),
            lambda x: x.reshape(x.shape[0], -1).mean(1).reshape(-1, *[1] * (rank - 1)) + x,
            lambda x: jnp.cumsum(x, axis) / x.shape[axis],
            lambda x: jnp.flip(x, axis),
            lambda x: x.at[(*along, slice(None, None, 2))].add(1),
            lambda x: lax.reduce_window(x, 0.0, lax.add, [1 + (n == axis) for n in range(rank)], [1] * rank, "SAME"),
        ])  # fmt: skip

    moves = [move() for _ in range(r.randint(1, 5))]

    def function(x):
        results = [x]
        for each in moves:
            results.append(each(results[-1]))
        return results[-1], results[len(results) // 2] * 2

    x = array(r, shape_of(r, rank, 64, 8000), r.choice([real, real, np.result_type(real, np.complex64)]))
    return maybe_differentiated(r, function, [x])


@draws
def scatter(r, real):
    shape, count = (
        (*r.choices([1, 3, 10, 70], k=r.choice([1, 1, 2])), *r.choice([(), (), (3,), (16,)])),
        r.choice([70, 130, 700]),
    )
    steered = r.randint(1, min(len(shape), 2))
    dtype, name, mode = r.choice([real, np.int32]), r.choice(["add", "add", "max", "min"]), r.choice(["drop", "clip"])
    at = array(r, (steered, count), np.int8) // r.choice([1, 8])
    args = [array(r, shape, dtype), at, array(r, (count, *shape[steered:]), dtype)]
    return lambda x, at, u: getattr(x.at[tuple(at)], name)(abs(u * u - u) * u + 1, mode=mode), args


@draws
def sort(r, real):
    shape, dtype = shape_of(r, r.randint(1, 3), 200), r.choice([real, real, np.int32, np.uint32, np.int8, np.float16])
    x, axis = array(r, shape, dtype), r.randrange(len(shape))
    if x.dtype.kind == "f":
        x = np.where(
            array(r, shape, real) > 0.7, np.resize(dtype([np.nan, -0.0, 0.0, np.inf, -np.inf]), shape), x.round(2)
        )
    k = min(r.choice([2, 3, 20]), shape[-1])
    function = r.choice([
        lambda x, y: lax.bitcast_convert_type(jnp.sort(x, axis), f"i{x.itemsize}"),
        lambda x, y: jnp.argsort(x, axis),
        lambda x, y: lax.sort((y, x, lax.broadcasted_iota(np.int32, shape, axis)), axis, num_keys=2)[2],
        lambda x, y: lax.top_k(x, k)[1],
    ])  # fmt: skip
    return function, [x, array(r, shape, np.int8) // 64]


@draws
def transform(r, real):
    shape, name = shape_of(r, r.randint(1, 3), 2), r.choice(["fftn", "ifftn", "rfftn", "irfftn"])
    axes = r.sample(range(len(shape)), r.randint(1, min(len(shape), 2)))
    x = array(r, shape, real if name == "rfftn" else np.result_type(real, np.complex64))
    return lambda x: getattr(jnp.fft, name)(x, [shape[a] for a in axes], axes, "ortho"), [x]


@draws
def batched_scan(r, real):
    batch, width, steps, reverse = (
        r.choice([64, 70, 131]),
        r.choice([1, 2, 5, 12]),
        r.choice([3, 7, 10]),
        r.random() < 0.3,
    )
    step = r.choice([
        lambda w, b, h, x: jnp.tanh(w @ h + b + x),
        lambda w, b, h, x: jnp.tanh(h @ w) * x + jnp.sin(w @ x) / 2,
        lambda w, b, h, x: jiffy.nn.log_softmax(jiffy.nn.logsumexp(w + h, 1) + x),
        lambda w, b, h, x: h.at[h.argmax()].add(-b[0]) * 0.9 + jnp.roll(x, 1),
    ])  # fmt: skip
    mixes, axis = r.random() < 0.15, r.choice([0, 1])

    def function(w, b, h, xs):
        def body(carry, x):
            h, clock = carry
            h = jiffy.vmap(step, (None, None, axis, axis), axis)(w, b * clock, h, x)
            return (h - h.mean(axis, keepdims=True) if mixes else h, clock * 0.9), (h.sum(1 - axis), clock)

        return lax.scan(body, (h, jnp.ones((), real)), xs, reverse=reverse)

    shape = (batch, width)[:: 1 - 2 * axis]
    args = [array(r, each, real) for each in ((width, width), (width,), shape, (steps, *shape))]
    return maybe_differentiated(r, function, args)


@draws
def batched_while(r, real):
    def one(x, limit, w):
        def body(state):
            n, x = state
            return n + 1, jnp.tanh(w @ x) + x.at[n % len(x)].set(0) / 2

        return lax.while_loop(lambda state: state[0] < limit, body, (0, x))

    batch, width = r.choice([70, 128, 131, 300]), r.choice([1, 3, 8])
    args = [array(r, (batch, width), real), array(r, (batch,), np.int8) // 12, array(r, (width, width), real) / 2]
    return jiffy.vmap(one, (0, 0, None)), args


@draws
def attention(r, real):
    heads, (rows, columns), width = r.choice([(), (2,), (2, 3)]), r.choices([48, 64, 74, 100], k=2), r.choice([2, 3, 5])
    mask = np.tri(rows, columns, 3, bool) if r.random() < 0.5 else True
    weigh = r.choice(
        [jiffy.nn.softmax, lambda s: jiffy.nn.softmax(s, -2), jnp.exp, lambda s: jnp.exp(s - jiffy.nn.logsumexp(s))]
    )
    layers, keeps = r.choice([1, 2]), r.random() < 0.1
    by_position = r.choice(
        [None, lambda gaps: -abs(gaps) / 16, lambda gaps: jnp.sin(gaps.T).reshape(columns, 1, rows)[:, 0].T]
    )

    def function(q, k, v, bias):
        if by_position:
            bias = bias + by_position(jnp.arange(rows, dtype=real)[:, None] - jnp.arange(columns, dtype=real))
        for _ in range(layers):
            weights = weigh(jnp.where(mask, q @ k.mT + bias, -9))
            q = q + jnp.tanh(weights @ v / 9)
        return q, weights if keeps else weights.sum(-2)

    shapes = (*heads, rows, width), (*heads, columns, width), (*heads, columns, width), (columns,)
    return maybe_differentiated(r, function, [array(r, shape, real) for shape in shapes])


@draws
def lookups_in_a_loop(r, real):
    inner = r.choice([
        lambda x, i: lax.cond(i % 2 == 0, lambda: jnp.sin(x[i]), lambda: x[i + 1] * x[0]),
        lambda x, i: lax.fori_loop(0, 3, lambda j, total: total * x[i + j] + x[j], x[i]),
        lambda x, i: jiffy.jit(lambda x, y: lax.cond(i > 2, lambda: x[i] * y[1], lambda: y.mean()))(x, x) + x[3],
    ])  # fmt: skip
    return jiffy.grad(lambda x: lax.fori_loop(0, 6, lambda i, total: total / 2 + inner(x, i), x[0])), [
        array(r, (200,), real)
    ]


def check(seed, agree):
    """`agree(results, expected)` compares lists of arrays. Half of the programs are given their arguments for good."""
    r, real = random.Random(seed), np.float64 if seed % 2 else np.float32
    with jiffy.enable_x64(real is np.float64), ExitStack() as stack:
        function, args = DRAWS[seed // 2 % len(DRAWS)](r, real)
        with jiffy.disable_jit():
            expected = function(*map(jnp.array, args))
        for owner, values in LOWERED.items() if r.random() < 0.85 else ():
            stack.enter_context(mock.patch.multiple(owner, **values))
        if r.random() < 0.3:  # LLVM splits vectors that are wider than this processor's.
            stack.enter_context(mock.patch.multiple(processor().target, vector_bytes=64, vector_registers=32))
        results = jiffy.jit(function, donate_argnums=range(len(args) * r.randint(0, 1)))(*map(jnp.array, args))
    agree(*(list(map(np.asarray, jiffy.tree.leaves(each))) for each in (results, expected)))
