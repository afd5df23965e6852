"""Gather, scatter, windows and convolution on random geometries, against loops that follow the definitions."""

import itertools
import os

import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.primitives.products import convolution

SEEDS = range(400 if os.environ.get("JIFFY_TEST_SWEEP") == "1" else 12)


def whole_numbers(rng, shape):
    """Floats on which every sum is exact."""
    return rng.integers(-5, 6, shape).astype(np.float32)


def check(function, reference, values, rng, linear_in=()):
    expected = reference(*values)
    np.testing.assert_array_equal(function(*values), expected, strict=True)
    np.testing.assert_array_equal(jiffy.jit(function)(*values), expected, strict=True)

    others = [rng.permuted(x.reshape(-1)).reshape(x.shape) for x in values]
    axes = [int(rng.integers(x.ndim + 1)) if rng.random() < 0.6 else None for x in values]
    stacked = [x if axis is None else np.stack([x, y], axis) for x, y, axis in zip(values, others, axes)]
    second = reference(*[x if axis is None else y for x, y, axis in zip(values, others, axes)])
    np.testing.assert_array_equal(
        jiffy.vmap(function, tuple(axes), axis_size=2)(*stacked), np.stack([expected, second])
    )

    cotangent = whole_numbers(rng, expected.shape)
    for n in linear_in:
        direction = whole_numbers(rng, values[n].shape)

        def varied(x, n=n, function=function):
            return function(*values[:n], x, *values[n + 1 :])

        def pulled_back(x, varied=varied):
            return jiffy.vjp(varied, x)[1](jnp.asarray(cotangent))[0]

        change = varied(direction, function=reference) - varied(0 * direction, function=reference)
        gradient = np.asarray(pulled_back(values[n]))
        assert np.sum(gradient * direction) == np.sum(change * cotangent)
        np.testing.assert_array_equal(jiffy.jit(pulled_back)(values[n]), gradient)


class Indexing:
    """Random dimension numbers, with arrays that fit them."""

    def __init__(self, rng):
        self.shape = tuple(rng.integers(1, 5, rng.integers(0, 4)).tolist())
        roles = rng.choice(
            ["window", "sliding", "point", "first", "batch"], len(self.shape), p=[0.3, 0.2, 0.3, 0.05, 0.15]
        )
        axes = lambda *wanted: [axis for axis, role in enumerate(roles) if role in wanted]  # noqa: E731
        self.window_axes, self.batch = axes("window", "sliding"), axes("batch")
        self.mapped = rng.permutation(axes("sliding", "point")).astype(int).tolist()
        self.sizes = [
            int(rng.choice([n, rng.integers(0, n + 1)])) if a in self.window_axes else 1
            for a, n in enumerate(self.shape)
        ]
        grid = [self.shape[axis] for axis in self.batch] + rng.integers(0, 6, rng.integers(0, 3)).tolist()
        order = rng.permutation(len(grid)).tolist()
        self.grid, self.paired = [grid[n] for n in order], [order.index(n) for n in range(len(self.batch))]
        rank = len(grid) + len(self.window_axes)
        self.window_dims = sorted(rng.permutation(rank)[: len(self.window_axes)].tolist())
        lengths = iter(self.grid), iter([self.sizes[axis] for axis in self.window_axes])
        self.windows_shape = tuple(next(lengths[dim in self.window_dims]) for dim in range(rank))
        self.numbers = self.window_dims, axes("point", "first"), self.mapped, self.batch, self.paired
        dtype = rng.choice(["int8", "uint8", "int16", "int32", "uint32"])
        self.indices = rng.integers(-1, 4, (*self.grid, len(self.mapped))).astype(dtype)

    def places(self, indices):
        """(place in the windows, clamped place in the operand, whether the window fits), in the indices' order."""
        for point in np.ndindex(*self.grid):
            corner, fits = [0] * len(self.shape), True
            for axis, start in zip(self.mapped, indices[point].tolist()):
                corner[axis] = min(max(start, 0), self.shape[axis] - self.sizes[axis])
                fits &= corner[axis] == start
            for axis, n in zip(self.batch, self.paired):
                corner[axis] = point[n]
            for offsets in np.ndindex(*self.sizes):
                parts = iter(point), iter([offsets[axis] for axis in self.window_axes])
                place = tuple(next(parts[dim in self.window_dims]) for dim in range(len(self.windows_shape)))
                yield place, tuple(a + b for a, b in zip(corner, offsets)), fits


@pytest.mark.parametrize("seed", SEEDS)
def test_gather(seed):
    rng = np.random.default_rng(seed)
    case, mode = Indexing(rng), ["clip", "fill"][seed % 2]

    def reference(x, indices):
        result = np.empty(case.windows_shape, x.dtype)
        for place, source, fits in case.places(indices):
            result[place] = x[source] if fits or mode == "clip" else 7
        return result

    def function(x, indices):
        return lax.gather(x, indices, lax.GatherDimensionNumbers(*case.numbers), case.sizes, mode=mode, fill_value=7)

    check(function, reference, [whole_numbers(rng, case.shape), case.indices], rng, [0])


@pytest.mark.parametrize("seed", SEEDS)
def test_scatter(seed):
    rng = np.random.default_rng(seed + 1000)
    case, mode = Indexing(rng), rng.choice(["clip", "drop", "promise_in_bounds"])
    scatter, combine = [(lax.scatter, lambda a, b: b), (lax.scatter_add, np.add), (lax.scatter_max, max)][seed % 3]

    def reference(x, indices, updates):
        result = np.array(x)
        for place, target, fits in case.places(indices):
            if fits or mode == "clip":
                result[target] = combine(result[target], updates[place])
        return result

    def function(x, indices, updates):
        return scatter(x, indices, updates, lax.ScatterDimensionNumbers(*case.numbers), mode=mode)

    values = [whole_numbers(rng, case.shape), case.indices, whole_numbers(rng, case.windows_shape)]
    check(function, reference, values, rng, [] if combine is max else [0, 2])


class Sliding:
    def __init__(self, rng, rank):
        self.space = tuple(rng.integers(2, 8, rank).tolist())
        self.window, self.strides = (tuple(rng.integers(1, 4, rank).tolist()) for _ in range(2))
        self.spacing, self.dilation = (tuple(rng.choice([1, 1, 2], rank).tolist()) for _ in range(2))
        self.padding = [tuple(pair) for pair in rng.integers(-1, 4, (rank, 2)).tolist()]
        axes = zip(self.space, self.spacing, self.padding, self.window, self.dilation, self.strides)
        self.counts = tuple(len(range(0, (n - 1) * d + 1 + sum(pad) - (w - 1) * e, s)) for n, d, pad, w, e, s in axes)

    def places(self):
        for at, offsets in itertools.product(np.ndindex(*self.counts), np.ndindex(*self.window)):
            spread = [
                i * s + w * e - pad[0]
                for i, s, w, e, pad in zip(at, self.strides, offsets, self.dilation, self.padding)
            ]
            if all(i % d == 0 and 0 <= i // d < n for i, d, n in zip(spread, self.spacing, self.space)):
                yield at, offsets, tuple(i // d for i, d in zip(spread, self.spacing))


@pytest.mark.parametrize("seed", SEEDS)
def test_reduce_window(seed):
    rng = np.random.default_rng(seed)
    case = Sliding(rng, int(rng.integers(1, 4)))
    start, computation, combine = [(0, lax.add, np.add), (-np.inf, lax.max, max), (0, lambda a, b: b - -a, np.add)][
        seed % 3
    ]

    def reference(x):
        result = np.full(case.counts, start, x.dtype)
        for at, _, source in case.places():
            result[at] = combine(result[at], x[source])
        return result

    def function(x):
        return lax.reduce_window(
            x, start, computation, case.window, case.strides, case.padding, case.spacing, case.dilation
        )

    check(function, reference, [whole_numbers(rng, case.space)], rng, [] if combine is max else [0])


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed, monkeypatch):
    monkeypatch.setattr(convolution, "LEAST_PHASED_WORK", seed % 2 * 2**24)
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(0, 3))
    case, (batch, inputs, outputs) = Sliding(rng, rank), rng.integers(1, 4, 3).tolist()
    feature_groups, batch_groups = [(1, 1), (2, 1), (1, 3)][seed % 3]
    groups = feature_groups * batch_groups
    numbers = lax.ConvDimensionNumbers(*[tuple(rng.permutation(rank + 2).tolist()) for _ in range(3)])

    def reference(x, kernel):
        x, kernel = x.transpose(numbers.lhs_spec), kernel.transpose(numbers.rhs_spec)
        result = np.zeros((batch, groups * outputs, *case.counts), x.dtype)
        for at, offsets, source in case.places():
            shares = (
                np.split(x[:, :, *source], groups, int(batch_groups == 1)),
                np.split(kernel[:, :, *offsets], groups),
            )
            result[:, :, *at] += np.hstack([a @ b.T for a, b in zip(*shares)])
        return result.transpose(np.argsort(numbers.out_spec))

    def function(x, kernel):
        geometry = case.strides, case.padding, case.spacing, case.dilation
        return lax.conv_general_dilated(x, kernel, *geometry, numbers, feature_groups, batch_groups)

    x = whole_numbers(rng, (batch * batch_groups, inputs * feature_groups, *case.space))
    kernel = whole_numbers(rng, (groups * outputs, inputs, *case.window))
    values = [x.transpose(np.argsort(numbers.lhs_spec)), kernel.transpose(np.argsort(numbers.rhs_spec))]
    check(function, reference, values, rng, [0, 1])


def test_large_transposed_convolution_skips_the_zeros(monkeypatch):
    rng, terms = np.random.default_rng(0), []
    x, kernel = whole_numbers(rng, (4, 16, 15, 32)), whole_numbers(rng, (3, 4, 32, 32))

    def describe(*operands, **params):
        product = convolution._describe(*operands, **params)
        terms.append(product.summed)
        return product

    def upsample(x, kernel):
        return lax.conv_transpose(x, kernel, (2, 2), "SAME")

    monkeypatch.setattr(lax.conv_general_dilated_p, "form", lax.conv_general_dilated_p.form._replace(describe=describe))
    np.testing.assert_array_equal(jiffy.jit(upsample)(x, kernel), upsample(x, kernel))
    assert terms and (3, 4, 32) not in terms


def test_eager_convolution_in_pieces():
    rng = np.random.default_rng(0)
    signal, taps = whole_numbers(rng, (2, 1, 9000)), whole_numbers(rng, (1, 1, 300))
    expected = [np.correlate(row[0], taps[0, 0]) for row in signal]
    np.testing.assert_array_equal(lax.conv(signal, taps, (1,), "VALID")[:, 0], expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("mode", ["clip", "fill", "promise_in_bounds"])
def test_extreme_indices_stay_inside(dtype, mode):
    limits, x = np.iinfo(dtype), np.arange(300, dtype=np.float32)
    starts = [limits.min, 5, limits.max]

    def both(x, indices):
        read = lax.gather(x, indices, lax.GatherDimensionNumbers((), (0,), (0,)), (1,), mode=mode, fill_value=-1)
        return read, lax.scatter_add(0 * x, indices, x[1:4], lax.ScatterDimensionNumbers((), (0,), (0,)), mode=mode)

    places, fits = [min(max(i, 0), 299) for i in starts], np.array([0 <= i < 300 for i in starts])
    written = np.bincount(places, x[1:4] * (fits | (mode == "clip")), 300)
    with jiffy.enable_x64(True):
        for function in (both, jiffy.jit(both)):
            read, sums = function(x, np.array(starts, dtype)[:, None])
            np.testing.assert_array_equal(read, np.where(fits | (mode != "fill"), places, -1))
            np.testing.assert_array_equal(sums, written)


def test_large_scatter_keeps_the_order_of_its_updates():
    rng = np.random.default_rng(0)
    indices, updates = rng.integers(0, 40, (20_000, 1)), whole_numbers(rng, (20_000, 24))
    expected = np.zeros(64, np.float32)
    for (start,), update in zip(indices, updates):
        expected[start : start + 24] = update
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    np.testing.assert_array_equal(
        jiffy.jit(lambda i, u: lax.scatter(jnp.zeros(64), i, u, numbers))(indices, updates), expected
    )
