"""Seeded random programs, and a command that runs many of them.

    python tests/oracle/engine/compiler/random_programs.py COUNT [--first SEED] [--kind KIND] [--devices]
                                                    [--against eager|jax] [--guarded]

The kinds take turns: the `arrays` programs of this file; the same with sizes on both sides of the engine's
`thresholds`; the nests of `random_selections.py`, which with --devices also use `pmap` and `shard_map`; the
sequences of `random_calls.py`; the products, sorts and loops of `random_blocks.py`; and `arrays` programs with no
`jit`, whose operations are `deferred` and not.

An array program is a function of a JAX-like module, so the same one runs on jiffy and on JAX. Its choices depend only
on its seed and on shapes. Floats are kept near 1, and only integers are compared or used as indices, so that a rounding
difference stays a rounding difference. Indices are sometimes far out of range, up to the extremes of their type. With
--guarded, compiled code runs between guard pages, and its temporaries share no memory.
"""

import argparse
import contextlib
import importlib
import math
import random
import signal
import sys
import warnings
from unittest import mock

import numpy as np
import random_blocks
import random_calls
import random_refs
import random_selections
from guard_pages import guard_pages
from thresholds import near_a_threshold, shape_at_a_threshold

import jiffy
from jiffy._engine.base.config import defer
from jiffy._engine.core import tracing
from jiffy._engine.primitives.basic.reductions import reduce_sum
from jiffy._engine.runtime.running import chains, deferring
from jiffy.numpy import _indexing

LENGTHS = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 100)
LONG = (257, 1000, 4099, 20_000)
MOST_ELEMENTS = 150_000
TRANSFORMATIONS = ("grad", "jvp", "vmap", "remat", "jit")
# An odd number, since odd seeds use 64 bits.
KINDS = ("arrays", "selections", "blocks", "thresholds", "selections", "calls", "blocks", "deferred", "arrays")
KINDS += ("refs", "refs")
ENDLESS_SECONDS = 120  # Of processor time, for one program.


def random_shape(rng, large):
    shape = [rng.choice(LENGTHS[rng.random() < 0.9 :]) for _ in range(rng.choice((0, 1, 1, 2, 2, 2, 3, 3, 4)))]
    if large and shape:
        shape[rng.randrange(len(shape))] = rng.choice(LONG)
    return tuple(shape) if math.prod(shape) <= (MOST_ELEMENTS if large else 5000) else random_shape(rng, large)


class Builder:
    """Grows a pool of float arrays and a pool of integer arrays, one operation at a time."""

    breaks_promises = False

    def __init__(self, jax, seed, floats, integers, depth):
        self.jax, self.jnp, self.lax, self.rng = jax, jax.numpy, jax.lax, random.Random(seed)
        self.floats, self.integers, self.depth = list(floats), list(integers), depth
        self.operations = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("op_")]

    def run(self, steps):
        for _ in range(steps):
            pool = self.floats if self.rng.random() < 0.75 else self.integers
            result = self.rng.choice(self.operations)(self.pick(pool))
            if result is not None and result.size <= MOST_ELEMENTS and result.ndim <= 5:
                self.pool_of(result).append(result)
        return self

    def pick(self, pool):
        return pool[-1 - min(int(self.rng.expovariate(0.5)), len(pool) - 1)]

    def pool_of(self, x):
        return self.floats if x.dtype.kind == "f" else self.integers

    def shaped(self, shape, pool):
        """Some value of the pool, in this shape."""
        matching = [x for x in pool if x.shape == shape]
        if matching and self.rng.random() < 0.7:
            return self.pick(matching)
        x, size = self.pick(pool), math.prod(shape)
        if not x.size:
            return self.jnp.ones(shape, x.dtype)
        if x.size >= size:
            return x.ravel()[:size].reshape(shape)
        return self.jnp.tile(x.ravel(), -(-size // x.size))[:size].reshape(shape)

    def partner(self, x, pool=None):
        """A value that broadcasts against `x`."""
        shape = x.shape if self.rng.random() < 0.6 else tuple(n if self.rng.random() < 0.5 else 1 for n in x.shape)
        return self.shaped(shape, pool or self.pool_of(x))

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def some_slice(self, length):
        start, stop = sorted(self.rng.randint(0, length) for _ in range(2))
        return self.rng.choice(
            [slice(None), slice(1, None), slice(None, -1), slice(start, stop), slice(start, None, 2)]
        )

    def index(self, shape, length):
        """Mostly in range, sometimes not."""
        values = self.shaped(shape, self.integers)
        if self.rng.random() < 0.75:
            return values % (length + 2) - 1
        extremes = self.jnp.where(values % 2 == 0, 2**31 - 1 - values % 3, -(2**31) + values % 3)
        return self.rng.choice([values * 1_000_003, extremes])

    def op_unary(self, x):
        jnp = self.jnp
        if x.dtype.kind != "f":
            return self.rng.choice([jnp.negative, jnp.invert, jnp.sign, lambda x: x // 3, lambda x: x >> 1])(x)
        smooth = [
            jnp.sin,
            jnp.tanh,
            jnp.negative,
            self.jax.nn.sigmoid,
            lambda x: jnp.exp(-x * x),
            lambda x: x * 0.5 + 0.25,
        ]
        return self.rng.choice([*smooth, lambda x: jnp.log1p(x**2), lambda x: self.lax.rsqrt(1 + x * x)])(x)

    def op_binary(self, x):
        jnp, y = self.jnp, self.partner(x)
        if x.dtype.kind != "f":
            return self.rng.choice([jnp.add, jnp.multiply, jnp.bitwise_xor, jnp.maximum, self.lax.rem])(x, y) % 1009
        return self.rng.choice([(x + y) / 2, (x - y) / 2, jnp.tanh(x * y), x / (2 + y * y), jnp.sin(x * y + x)])

    op_binary_again = op_binary

    def op_where(self, x):
        return self.jnp.where(self.partner(x, self.integers) % 3 == 0, x, self.partner(x))

    def op_convert(self, x):
        return None if x.dtype.kind == "f" else (x % 5).astype(self.floats[0].dtype) / 4

    def op_iota(self, x):
        return self.lax.broadcasted_iota("int32", x.shape, self.axis(x)) if x.ndim else None

    def op_transpose(self, x):
        return x.transpose(self.rng.sample(range(x.ndim), x.ndim))

    def op_reshape(self, x):
        factor = self.rng.choice([n for n in (1, 2, 3, 4, 5, 8, 16) if x.size % n == 0])
        return x.reshape(self.rng.choice([(x.size,), (factor, x.size // factor), (x.size // factor, factor)]))

    def op_slice(self, x):
        return x[tuple(self.some_slice(n) if self.rng.random() < 0.8 else slice(None, None, -1) for n in x.shape)]

    def op_broadcast(self, x):
        x, length = self.jnp.expand_dims(x, at := self.rng.randint(0, x.ndim)), self.rng.choice((2, 3, 9))
        return self.jnp.repeat(x, length, at) if x.size * length <= MOST_ELEMENTS else None

    def op_join(self, x):
        parts = [x, *(self.shaped(x.shape, self.pool_of(x)) for _ in range(self.rng.randint(1, 2)))]
        if x.ndim and self.rng.random() < 0.5:
            return self.jnp.concatenate(parts, self.axis(x))
        return self.jnp.stack(parts, self.rng.randint(0, x.ndim))

    def op_pad(self, x):
        config = [
            (self.rng.randint(-(n > 1), 2), self.rng.randint(-(n > 1), 2), self.rng.random() < 0.2) for n in x.shape
        ]
        return self.lax.pad(x, self.shaped((), self.pool_of(x)), [tuple(map(int, axis)) for axis in config])

    def op_reduce(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.5)
        count, keepdims = math.prod(x.shape[axis] for axis in axes), self.rng.random() < 0.5
        if x.dtype.kind != "f" and count:
            return self.rng.choice([x.max, x.min])(axes, keepdims=keepdims)
        total = x.sum(axes, keepdims=keepdims, dtype=x.dtype)
        return total / max(count, 1) if x.dtype.kind == "f" else total

    def op_normalise(self, x):
        if x.dtype.kind == "f" and x.ndim and x.size:
            axis = self.axis(x)
            return self.rng.choice([self.jax.nn.softmax(x, axis), x - x.mean(axis, keepdims=True)])

    def op_order(self, x):
        if x.dtype.kind != "f" and x.ndim and x.size:
            return self.rng.choice([self.jnp.sort, self.jnp.argsort, self.jnp.argmax])(x, self.axis(x)).astype("int32")

    def op_cumulative(self, x):
        if x.ndim and x.size:
            axis, reverse = self.axis(x), self.rng.random() < 0.3
            if x.dtype.kind != "f":
                return self.lax.cummax(x, axis, reverse)
            return self.lax.cumsum(x, axis, reverse) / x.shape[axis]

    def op_product(self, x):
        if x.dtype.kind != "f" or not x.ndim:
            return None
        axis, columns = self.axis(x), self.rng.choice(LENGTHS)
        batch = [other for other in range(x.ndim) if other != axis][: self.rng.random() < 0.3]
        shape = [*(x.shape[b] for b in batch), x.shape[axis], columns]
        if max(math.prod(shape), x.size // max(x.shape[axis], 1) * columns) > MOST_ELEMENTS:
            return None
        order = self.rng.sample(range(len(shape)), len(shape))
        y = self.shaped(tuple(shape[n] for n in order), self.floats)
        numbers = ((axis,), (order.index(len(batch)),)), (tuple(batch), (order.index(0),) * len(batch))
        return self.lax.dot_general(x, y, numbers) / max(x.shape[axis], 1)

    def op_gather(self, x):
        if x.ndim and x.size:
            axis = self.axis(x)
            index = self.index(self.rng.choice([(), (3,), (20,), (2, 5)]), x.shape[axis])
            return x.at[(slice(None),) * axis + (index,)].get(
                **self.rng.choice([{"mode": "clip"}, {"mode": "fill", "fill_value": 1}, self.broken_promise()])
            )

    def broken_promise(self):
        """The result is unspecified in JAX, but must still come from inside the array."""
        return {"mode": "promise_in_bounds" if Builder.breaks_promises else "clip"}

    def op_scatter(self, x):
        if x.ndim and x.size:
            axis, count = self.axis(x), self.rng.choice([(), (3,), (20,)])
            shape = (*x.shape[:axis], *count, *x.shape[axis + 1 :])
            if math.prod(shape) <= MOST_ELEMENTS:
                place = x.at[(slice(None),) * axis + (self.index(count, x.shape[axis]),)]
                update = self.shaped(shape, self.pool_of(x))
                if x.dtype.kind == "f":
                    return place.add(update / 8, mode="drop") if count else place.set(update, mode="drop")
                return place.max(update, mode=self.rng.choice(["drop", "clip", self.broken_promise()["mode"]]))

    def box(self, x):
        return [self.index((), n) for n in x.shape], [self.rng.choice([n, min(n, 1), n // 2]) for n in x.shape]

    def op_dynamic_slice(self, x):
        return self.lax.dynamic_slice(x, *self.box(x))

    def op_dynamic_update(self, x):
        starts, sizes = self.box(x)
        update = self.shaped(tuple(sizes), self.pool_of(x) if self.rng.random() < 0.5 else [x])
        return self.lax.dynamic_update_slice(x, update, starts)

    def op_update_from_itself(self, x):
        if x.ndim and x.shape[axis := self.axis(x)] > 1:
            width = self.rng.choice([1, x.shape[axis] // 2, x.shape[axis] - 1])
            first, last = self.rng.sample(
                [(slice(None),) * axis + (s,) for s in (slice(width), slice(-width, None))], 2
            )
            return (
                x.at[first].set(x[last]).at[last].set(x[first]) if self.rng.random() < 0.5 else x.at[first].set(x[last])
            )

    def body(self):
        """A function from some arrays to as many of the same types, which may use everything made so far."""
        seed, floats, integers = self.rng.random(), self.floats[-4:], self.integers[-3:]

        def run(values, extra=()):
            inner = type(self)(self.jax, seed, floats, integers, self.depth + 1)
            for x in (*extra, *values):
                inner.pool_of(x).append(x)
            inner.run(inner.rng.randint(0, 5))
            return tuple(inner.shaped(x.shape, inner.pool_of(x)) for x in values)

        return run

    def op_control(self, x):
        if self.depth >= 2:
            return None
        lax, jnp, body = self.lax, self.jnp, self.body()
        state, chooser = (
            (x, self.shaped(x.shape, self.pool_of(x)), self.pick(self.floats)),
            self.shaped((), self.integers),
        )
        kind = self.rng.choice(["cond", "switch", "scan", "fori", "while"])
        if kind == "cond":
            results = lax.cond(chooser % 2 == 0, body, self.rng.choice([self.body(), lambda state: state]), state)
        elif kind == "switch":
            results = lax.switch(chooser % 5 - 1, [body, self.body(), lambda state: state], state)
        elif kind == "fori":
            results = lax.fori_loop(0, self.rng.choice((0, 1, 3)), lambda i, state: body(state, [jnp.int32(i)]), state)
        elif kind == "scan":
            rows = self.shaped((self.rng.choice((1, 2, 4)), 3), self.floats)
            step = lambda state, row: (after := body(state, [row]), self.output_of_step(state, after))  # noqa: E731
            results, stacked = lax.scan(step, state, rows, reverse=self.rng.random() < 0.3)
            results = (*results, stacked) if stacked.size <= MOST_ELEMENTS and stacked.ndim <= 5 else results
        else:
            results = self.repeat(chooser % 4, body, state)
        for result in results[1:]:
            self.pool_of(result).append(result)
        return results[0]

    op_control_again = op_control

    @staticmethod
    def output_of_step(before, after):
        return before[0] if before[0].size % 2 else after[2]

    def repeat(self, count, body, state):
        if self.jax is jiffy:
            step = lambda counted: (counted[0] + 1, body(counted[1]))  # noqa: E731
            return self.lax.while_loop(lambda counted: counted[0] < count, step, (count * 0, state))[1]
        for n in range(3):  # JAX cannot differentiate a while_loop in reverse, so it gets the same thing spelled out.
            state = self.lax.cond(n < count, body, lambda state: state, state)
        return state


class ThresholdBuilder(Builder):
    """Also has the operations whose method depends on a size that is not an operand's."""

    def op_crowded_scatter(self, x):
        if x.dtype.kind == "f" and x.ndim and x.size and x.size // x.shape[0] * 4 < MOST_ELEMENTS:
            count = near_a_threshold(self.rng, MOST_ELEMENTS // (x.size // x.shape[0]))
            places = self.index((count,), self.rng.choice((1, x.shape[0])))
            return x.at[places].add(self.shaped((count, *x.shape[1:]), self.floats) / count, mode="drop")

    def op_windows(self, x):
        if x.dtype.kind == "f" and 0 < x.size <= 5000:
            width = min(near_a_threshold(self.rng, 70), x.size)
            if self.rng.random() < 0.5:
                return self.jnp.convolve(x.ravel(), self.shaped((width,), self.floats), "same") / width
            # The ranks keep the elements too far apart for rounding to change which is greatest.
            ranks = self.jnp.arange(x.size) * 37 % 101
            spaced = self.jnp.tanh(x.ravel()) / 4 + ranks.astype(x.dtype)
            return self.jnp.sin(self.lax.reduce_window(spaced, -np.inf, self.lax.max, (width,), (1,), "SAME") / 64)

    def op_solve(self, x):
        if x.dtype.kind == "f" and x.ndim and 0 < (size := x.shape[-1]) < 10 and 0 < x.size * size <= 5000:
            matrices = self.jnp.tanh(self.shaped((*x.shape, size), self.floats)) / size + 2 * self.jnp.eye(
                size, dtype=x.dtype
            )
            return self.jnp.linalg.solve(matrices, x[..., None])[..., 0]


def transformed(jax, name, function, rng):
    """Functions take (floats, integers) and return a list of arrays."""
    jnp = jax.numpy
    if name == "grad":

        def total(floats, integers):
            return sum((jnp.sin(y).sum() for y in function(floats, integers) if y.dtype.kind == "f"), floats[0].sum())

        return jax.grad(total)
    if name == "jvp":

        def with_tangents(floats, integers):
            results, tangents = jax.jvp(
                lambda floats: function(floats, integers), (floats,), ([jnp.cos(x) for x in floats],)
            )
            return [*results, *(t for t, y in zip(tangents, results) if y.dtype.kind == "f")]

        return with_tangents
    if name == "vmap":
        seed = rng.random()

        def mapped(floats, integers):
            choice = random.Random(seed)
            axes = [[choice.choice([None, *range(x.ndim + 1)]) for x in xs] for xs in (floats, integers)]
            batches = [
                [x if axis is None else jnp.stack([x, x + 1, -x], axis) for x, axis in zip(xs, chosen)]
                for xs, chosen in zip((floats, integers), axes)
            ]
            return jax.vmap(function, tuple(axes), axis_size=3)(*batches)

        return mapped
    return jax.checkpoint(function) if name == "remat" else jax.jit(function)


def program(jax, seed, at_thresholds=False):
    """A function and its NumPy arguments."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    large, steps, dtype = rng.random() < 0.15, rng.randint(1, 14), np.float64 if uses_x64(seed) else np.float32
    builder, shape = Builder, lambda: random_shape(rng, large)
    if at_thresholds:
        builder, shape = ThresholdBuilder, lambda: shape_at_a_threshold(rng, MOST_ELEMENTS if large else 5000)
        steps = steps // 2 + 1
    floats = [numbers.uniform(-1, 1, shape()).astype(dtype) for _ in range(rng.randint(1, 3))]
    integers = [numbers.integers(-50, 50, random_shape(rng, False), np.int32) for _ in range(rng.randint(1, 2))]

    def function(floats, integers):
        built = builder(jax, seed, floats, integers, 0).run(steps)
        return [built.floats[-1], built.integers[-1], built.pick(built.floats)]

    for _ in range(rng.choice((0, 0, 1, 1, 2, 3))):
        function = transformed(jax, rng.choice(TRANSFORMATIONS), function, rng)
    return function, (floats, integers)


def uses_x64(seed):
    return seed % 2 == 1


def run(jax, seed, compiled, at_thresholds):
    device = None if compiled else jax.devices("cpu")[0]  # Programs compiled for a GPU are checked against NumPy too.
    with jax.enable_x64(uses_x64(seed)), jax.disable_jit(not compiled), jax.default_device(device):
        function, args = program(jax, seed, at_thresholds)
        arrays = jax.tree.map(jax.numpy.asarray, args)
        results = [np.asarray(y) for y in jax.jit(function)(*arrays)]
        for array, original in zip(jax.tree.leaves(arrays), jax.tree.leaves(args)):
            np.testing.assert_array_equal(array, original, "The program changed its input.")
        return results


@defer(False)  # Eager mode is then NumPy alone.
def check(seed, against="eager", guarded=False, at_thresholds=False):
    Builder.breaks_promises = against == "eager"
    peer = jiffy if against == "eager" else importlib.import_module("jax")
    expected = run(peer, seed, against == "jax", at_thresholds)
    with guard_pages(flush_with_end=seed % 4 < 2) if guarded else contextlib.nullcontext():
        results = run(jiffy, seed, True, at_thresholds)
    try:
        assert_agree(results, expected, [0] * len(expected))
    except AssertionError:
        if against == "jax":  # XLA gets some updates of an array from itself wrong, so JAX's eager mode decides.
            expected = run(peer, seed, False, at_thresholds)
        assert_agree(results, expected, sensitivities(seed, at_thresholds))


def sensitivities(seed, at_thresholds):
    """How far each result moves if every sum is a few ulps off, as sums in another order are. Sines magnify that."""

    def nudged(x, axes, exact=reduce_sum.evaluate):
        return exact(x, axes) * (1 + 16 * np.finfo(x.dtype).eps) if x.dtype.kind == "f" else exact(x, axes)

    with mock.patch.object(reduce_sum, "evaluate", nudged):
        moved = run(jiffy, seed, False, at_thresholds)
    return [np.abs(a - b).max(initial=0) for a, b in zip(moved, run(jiffy, seed, False, at_thresholds))]


def assert_agree(results, expected, allowances):
    for got, wanted, allowance in zip(results, expected, allowances, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        tolerance = {"d": 1e-9, "f": 5e-4}.get(got.dtype.char, 0)
        np.testing.assert_allclose(
            got, wanted, rtol=0, atol=2 * allowance + tolerance * max(1, np.abs(wanted).max(initial=0))
        )


def check_selections(seed, devices=False):
    def agree(results, expected):
        assert_agree(list(map(np.asarray, results)), list(map(np.asarray, expected)), [0] * len(expected))

    random_selections.check(seed, agree, devices)


@defer(False)
def check_blocks(seed, guarded=False):
    def agree(results, expected):
        parts = (
            [y for x in each for y in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
            for each in (results, expected)
        )
        assert_agree(*parts, [0] * (len(expected) + sum(x.dtype.kind == "c" for x in expected)))

    with guard_pages(flush_with_end=seed % 4 < 2) if guarded else contextlib.nullcontext():
        random_blocks.check(seed, agree)


@defer(True)
def check_deferred(seed):
    """Eager mode with small arrays counted as large. Fused or not, and however it is cut, its bits are the same."""

    def run_with(**limits):
        with contextlib.ExitStack() as stack:
            for module in (tracing, deferring, _indexing, chains):
                for name, value in ({"LARGE": 1 + seed % 3 * 20} | limits).items():
                    if hasattr(module, name):
                        stack.enter_context(mock.patch.object(module, name, value))
            deferring._decisions.clear()
            stack.callback(deferring._decisions.clear)
            return run(jiffy, seed, False, False)

    def bits(results):
        return [np.where(x != x, np.nan, x).tobytes() if x.dtype.kind == "f" else x.tobytes() for x in results]

    Builder.breaks_promises = True
    fused, most = {"BYTES_TO_COMPILE": 0, "BYTES_TO_COMPILE_ONE": 0}, 2 + seed % 5
    results = run_with()
    assert bits(run_with(**fused)) == bits(results), "Fusing changed some bits."
    cut = run_with(**fused, USUAL_OPERATIONS=most, MOST_OPERATIONS=most)
    assert bits(cut) == bits(results), "Cutting the chains changed some bits."
    with defer(False):
        assert_agree(results, run(jiffy, seed, False, False), sensitivities(seed, False))


def endless(*_):
    raise TimeoutError("It does not end.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--against", choices=["eager", "jax"], default="eager")
    parser.add_argument("--guarded", action="store_true")
    parser.add_argument("--kind", choices=sorted(set(KINDS)))
    parser.add_argument("--devices", action="store_true")
    options = parser.parse_args()
    checks = {
        "arrays": lambda seed: check(seed, options.against, options.guarded),
        "thresholds": lambda seed: check(seed, options.against, options.guarded, at_thresholds=True),
        "selections": lambda seed: check_selections(seed, options.devices),
        "blocks": lambda seed: check_blocks(seed, options.guarded),
        "deferred": check_deferred,
        "calls": random_calls.check,
        "refs": random_refs.check,
    }
    if options.devices:
        jiffy.config.update("jax_num_cpu_devices", 3)
    signal.signal(signal.SIGVTALRM, endless)
    jiffy.config.update("jax_enable_checks", True)
    jiffy.config.update("jiffy_disk_cache", False)
    warnings.filterwarnings("ignore", ".* has been compiled")
    failures = 0
    for seed in range(options.first, options.first + options.count):
        kind = options.kind or KINDS[seed % len(KINDS)]
        signal.setitimer(signal.ITIMER_VIRTUAL, ENDLESS_SECONDS)
        try:
            checks[kind](seed)
        except Exception as error:
            failures += 1
            print(f"{kind}, seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
        if options.against == "jax" and seed % 50 == 0:
            importlib.import_module("jax").clear_caches()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"{options.count} programs, {failures} disagreed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
