"""Indexing and `.at[]`: random indices against NumPy, out-of-range ones against JAX, and what they lower to."""

import os

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp

SCALE = 20 if os.environ.get("JIFFY_TEST_SWEEP") == "1" else 1
UPDATES = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def random_index(rng, shape):
    """An index that NumPy accepts for this shape."""
    items, axis, has_ellipsis = [], 0, False
    advanced = tuple(rng.integers(0 if rng.random() < 0.1 else 1, 4, rng.integers(3)))
    has_mask = rng.random() < 0.25
    while axis < len(shape) and rng.random() < 0.9:
        size, choice = shape[axis], rng.random()
        if choice < 0.1:
            items.append(None)
            continue
        if choice < 0.2 and not has_ellipsis:
            has_ellipsis, axis = True, axis + rng.integers(len(shape) - axis)
            items.append(...)
            continue
        if choice < 0.55 or not size:
            start, stop = (None if rng.random() < 0.5 else int(rng.integers(-size - 1, size + 2)) for _ in range(2))
            items.append(slice(start, stop, [None, None, 1, 2, -1, -2, 3][rng.integers(7)]))
        elif choice < 0.7 or (has_mask and any(np.asarray(item).dtype == bool for item in items)):
            items.append(int(rng.integers(-size, size)))
        elif has_mask:
            covered = shape[axis : axis + rng.integers(3)]
            items.append(np.asarray(rng.random(covered) < 0.6))
            axis += len(covered) - 1
        else:
            own = [1 if rng.random() < 0.3 else n for n in advanced[rng.integers(len(advanced) + 1) :]]
            items.append(np.asarray(rng.integers(-size, size, own), rng.choice(["int8", "int32", "int64"])))
        axis += 1
    return tuple(items) + (slice(None),) * (len(shape) - axis) * has_ellipsis


def random_case(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(
        int(size) for size in rng.choice([0, 1, 2, 3, 4, 5], rng.integers(5), p=[0.03, 0.1, 0.17, 0.2, 0.2, 0.3])
    )
    x = rng.integers(-9, 9, shape).astype(np.float32)
    index = random_index(rng, shape)
    selected = x[index].shape
    values = rng.integers(1, 4, selected[rng.integers(len(selected) + 1) :]).astype(np.float32)
    return x, index, values


def with_traced_integers(index):
    """The integer arrays of an index, and a function that puts others in their places."""
    places = [n for n, item in enumerate(index) if isinstance(item, np.ndarray) and item.dtype != bool]
    return [index[n] for n in places], lambda arrays: tuple(
        (dict(enumerate(index)) | dict(zip(places, arrays))).values()
    )


def updated(name, x, index, values):
    positions = np.arange(x.size).reshape(x.shape)[index]
    flat = x.ravel().copy()
    if name == "set":
        flat[positions] = values
    else:
        UPDATES[name].at(flat, positions.ravel(), np.broadcast_to(values, positions.shape).ravel())
    return flat.reshape(x.shape)


def test_eager_reads_and_updates_agree_with_numpy():
    for seed in range(600 * SCALE):
        x, index, values = random_case(seed)
        ours = jnp.asarray(x)
        arrays, rebuild = with_traced_integers(index)
        for got in (
            ours[index],
            ours[rebuild(map(jnp.asarray, arrays))],
            ours.at[index].get(),
            ours.at[index].get(mode="fill"),
        ):
            assert_array_equal(np.asarray(got), x[index], strict=True, err_msg=str(seed))
        name = list(UPDATES)[seed % len(UPDATES)]
        assert_array_equal(getattr(ours.at[index], name)(values), updated(name, x, index, values), err_msg=str(seed))
        # Where an index repeats, which value is set is not defined. So each element has only one to be set to.
        assert_array_equal(ours.at[index].set(x[index] + 1), updated("set", x, index, x[index] + 1), err_msg=str(seed))


@pytest.mark.parametrize("seed", range(60 * SCALE))
def test_compiled_reads_and_updates_agree_with_numpy(seed):
    x, index, values = random_case(seed + 10**6)
    arrays, rebuild = with_traced_integers(index)

    def run(x, arrays, values):
        index = rebuild(arrays)
        gradient = jiffy.grad(lambda x: (x[index] * values).sum())(x)
        return x[index], x.at[index].add(values), x.at[index].set(7), gradient

    want = x[index], updated("add", x, index, values), updated("set", x, index, 7), updated("add", x * 0, index, values)
    for got, expected in zip(jiffy.jit(run)(x, arrays, values), want):
        assert_array_equal(np.asarray(got), expected, strict=True)


def test_mapped_indices_agree_with_numpy():
    for seed in range(150 * SCALE):
        x, index, values = random_case(seed + 2 * 10**6)
        arrays, rebuild = with_traced_integers(index)

        def run(x, arrays, values=values, rebuild=rebuild):
            return x[rebuild(arrays)], x.at[rebuild(arrays)].add(values)

        read, added = jiffy.vmap(run)(np.stack([x, -x]), [np.stack([each, ~each]) for each in arrays])
        for lane, (data, own) in enumerate([(x, index), (-x, rebuild([~each for each in arrays]))]):
            assert_array_equal(read[lane], data[own], err_msg=str(seed))
            assert_array_equal(added[lane], updated("add", data, own, values), err_msg=str(seed))


@pytest.mark.parametrize("mode", [None, "clip", "fill", "drop"])
@pytest.mark.parametrize("wrap", [True, False])
def test_out_of_range_indices_behave_as_in_jax(mode, wrap):
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    options = {"mode": mode, "wrap_negative_indices": wrap}

    def run(x, indices):
        return [(x.at[i].get(**options), x.at[i, 1:].add(100, **options)) for i in indices]

    indices = [4, -1, -5, np.array([1, 9, -2, -7])]
    want = jax.tree.leaves(jax.jit(run)(x, indices))
    for got in (run(jnp.asarray(x), indices), jiffy.jit(run)(x, indices)):
        for ours, theirs in zip(jax.tree.leaves(got), want):
            assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype, fill", [("int16", -(2**15)), ("uint8", 255), ("bool", True), ("float16", np.nan)])
def test_default_fill_values(dtype, fill):
    x = jnp.zeros(3, dtype)
    assert_array_equal(jnp.take(x, jnp.array([0, 3])), np.array([0, fill], dtype))
    assert_array_equal(x.at[3].get(mode="fill"), np.array(fill, dtype))
    assert_array_equal(jnp.take_along_axis(x, jnp.array([0, 3]), 0, fill_value=1), np.array([0, 1], dtype))


@pytest.mark.parametrize("transform", [lambda f: f, jiffy.jit])
def test_narrow_and_extreme_indices(transform):
    x = jnp.arange(1000)
    read = transform(lambda i: (x[i], x.at[i].get(mode="fill", fill_value=-1), x.at[i].set(-1).min()))
    for dtype, index, want in [
        ("int8", -1, (999, 999, -1)),
        ("int8", -128, (872, 872, -1)),
        ("uint8", 255, (255, 255, -1)),
        ("uint32", 2**32 - 1, (999, -1, 0)),
        ("int32", -(2**31), (0, -1, 0)),
        ("int32", 2**31 - 1, (999, -1, 0)),
    ]:
        for shape in ((), (1,)):
            assert tuple(each.item() for each in read(jnp.full(shape, index, dtype))) == want
    assert transform(lambda i: jnp.take(x, i, mode="wrap"))(jnp.int8(-3)) == 997


def test_huge_indices_are_not_wrapped_into_range():
    x = jnp.arange(5)
    assert (x[2**32 + 1], x[-(2**70)], x[np.array([2**32 + 1])], x[np.uint64(2**64 - 1)]) == (4, 0, 4, 4)
    assert_array_equal(x.at[np.array([2**32 + 1])].set(9), x)
    assert_array_equal(x[-(2**70) : 2**70], x)


def test_divide_power_and_apply_count_repeats():
    x, index = jnp.array([8.0, 3.0, 2.0]), jnp.array([0, 0, 2])
    assert x.at[index].divide(2).tolist() == [2, 3, 1]
    assert x.at[index].power(2).tolist() == [4096, 3, 4]
    assert x.at[index].apply(lambda v: v + 1).tolist() == [10, 3, 3]
    assert x.at[1:].apply(jnp.negative).tolist() == [8, -3, -2]
    assert jnp.ones((2, 3)).at[:, ::-2].apply(jnp.negative).tolist() == [[-1, 1, -1]] * 2


def test_updates_keep_the_dtype_and_warn_of_a_lossy_cast():
    assert jnp.full(3, 1.0).at[0].set(jnp.float32(2)).weak_type
    assert jnp.zeros(3).at[1:].set([1, 2]).tolist() == [0, 1, 2]
    assert jnp.zeros(3, bool).at[jnp.array([0, 0])].add(True).tolist() == [True, False, False]
    big = jnp.array([2**24 + 1, 4])
    for index in (1, jnp.array([1])):
        with pytest.warns(FutureWarning, match="float32"):
            assert big.at[index].multiply(1.5).tolist() == [2**24 + 1, 6]


def test_keys_can_be_indexed_updated_and_compared():
    keys = jiffy.random.split(jiffy.random.key(0), 4)
    assert (keys[::-1] == keys[jnp.array([3, 2, 0, 0])]).tolist() == [True, True, False, True]
    assert (keys.at[0].set(keys[1]) == keys[1]).tolist() == [True, True, False, False]
    assert jnp.stack(list(keys)).dtype == jnp.array([keys[0], keys[1]]).dtype == keys.dtype
    assert jiffy.jit(lambda i: jnp.take(keys, i) == jnp.where(i > 0, keys[2], keys[0]))(2)


def test_the_gradient_of_a_clamped_read_goes_to_the_element_that_was_read():
    assert_allclose(jiffy.grad(lambda x: x[jnp.array([7, 0])].sum())(jnp.ones(3)), [1, 0, 1])


@pytest.mark.parametrize(
    "function, wanted",
    [
        (lambda x, i: x[...], set()),
        (lambda x, i: x[1:, None, ::-2], {"slice", "rev"}),
        (lambda x, i: x[-1, 2], {"slice"}),
        (lambda x, i: x[i, 1:], {"dynamic_slice"}),
        (lambda x, i: x[i[None], 1:], {"gather"}),
        (lambda x, i: x.at[:].set(1), set()),
        (lambda x, i: x.at[1:, 0].set(1), {"dynamic_update_slice"}),
        (lambda x, i: x.at[-1].add(1), {"slice", "dynamic_update_slice"}),
        (lambda x, i: x.at[i].set(1), {"scatter"}),
    ],
)
def test_the_cheapest_operation_is_used(function, wanted):
    names = {eqn.primitive.name for eqn in jiffy.make_jaxpr(function)(jnp.ones((4, 5)), 1).jaxpr.eqns}
    assert names & {"slice", "rev", "dynamic_slice", "dynamic_update_slice", "gather", "scatter"} == wanted


@pytest.mark.parametrize(
    "function, error, text",
    [
        (lambda x: x[1.0], TypeError, "float"),
        (lambda x: x[x], TypeError, "float32"),
        (lambda x: x["a"], TypeError, "str"),
        (lambda x: x[[0, 1]], TypeError, "ambiguous"),
        (lambda x: x[0, 0], IndexError, "too many"),
        (lambda x: x[..., ...], IndexError, "ellipsis"),
        (lambda x: x[np.array([True])], IndexError, "boolean"),
        (lambda x: x[:0][0], IndexError, "empty"),
        (lambda x: x[None][[0, 0], [0, 0, 0]], IndexError, "broadcast"),
        (lambda x: x.at[:2].set(x), ValueError, "broadcast"),
        (lambda x: x.at[0].get(mode="wrap"), ValueError, "mode"),
        (jiffy.jit(lambda x: x[x > 0]), jiffy.errors.NonConcreteBooleanIndexError, "where"),
        (jiffy.jit(lambda x: x[x.argmax() :]), IndexError, "dynamic_slice"),
    ],
)
def test_bad_indices_are_explained_at_the_users_line(function, error, text):
    with pytest.raises(error, match=rf"test_numpy_indexing.py:\d+: .*{text}"):
        function(jnp.ones(3))


@pytest.mark.parametrize("transform", [lambda f: f, jiffy.jit, lambda f: jiffy.jit(jiffy.grad(f))])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x.at[jnp.stack([0, i])].add(1).sum(),
        lambda x, i: jnp.take(x, i),
        lambda x, i: jnp.take_along_axis(x, jnp.stack([i]), 0)[0],
        lambda x, i: jiffy.vmap(lambda j: x[j])(jnp.stack([0, i])).sum(),
        lambda x, i: jiffy.lax.scan(lambda total, j: (total + x[j], None), 0.0, jnp.stack([0, i]))[0],
    ],
)
def test_check_bounds_names_the_index_the_size_and_the_line(function, transform):
    x, run = jnp.ones(3), transform(function)
    unchecked = run(x, -3)
    with jiffy.check_bounds(True):
        assert_array_equal(run(x, -3), unchecked)
        for index in (3, -4):
            with pytest.raises(IndexError, match=rf"test_numpy_indexing.py:\d+: index {index} .* size 3"):
                run(x, index)


def test_take_can_raise_as_numpys_does():
    assert np.take(jnp.arange(3), [-1, 0]).tolist() == [2, 0]
    with pytest.raises(IndexError, match="index 3"):
        jiffy.jit(lambda i: jnp.take(jnp.arange(3), i, mode="raise"))(3)


def test_check_bounds_respects_an_explicit_mode():
    with jiffy.check_bounds(True):
        assert jiffy.jit(lambda x, i: x.at[i].set(5, mode="drop").at[i].get(mode="clip"))(jnp.ones(3), 9) == 1
