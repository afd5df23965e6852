"""`checkify` and `check_bounds` find an index that is out of range, and name it as it was given."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify

V = jnp.arange(3.0)
POINTS = lax.GatherDimensionNumbers((), (0,), (0,)), lax.ScatterDimensionNumbers((), (0,), (0,))


def column(i):
    return jnp.reshape(i, (1, 1)) if isinstance(i, jax.Array) else np.reshape(i, (1, 1))


NUMPY_ROUTES = {
    "x[i]": lambda v, i: v[i],
    "second axis": lambda v, i: v[None][0, i],
    "array": lambda v, i: v[column(i)],
    "beside an array": lambda v, i: v[None][np.zeros(2, int), i],
    "beside a stride": lambda v, i: jnp.stack([v] * 4)[::2, i],
    "empty result": lambda v, i: jnp.zeros((0, 3))[:, i],
    "get": lambda v, i: v.at[i].get(),
    "set": lambda v, i: v.at[i].set(1),
    "add": lambda v, i: v.at[column(i)].add(1),
    "divide": lambda v, i: v.at[i].divide(2),
    "apply": lambda v, i: v.at[i].apply(jnp.sin),
    "ufunc.at": lambda v, i: jnp.logaddexp.at(v, i, 1.0, inplace=False),
    "take": lambda v, i: jnp.take(v, i),
    "take_along_axis": lambda v, i: jnp.take_along_axis(v[None], column(i), 1),
    "put": lambda v, i: jnp.put(v, i, 1.0, inplace=False),
    "put_along_axis": lambda v, i: jnp.put_along_axis(v[None], column(i), 1.0, 1, inplace=False),
}
ROUTES = NUMPY_ROUTES | {
    "clip": lambda v, i: v.at[i].get(mode="clip"),
    "dynamic_slice": lambda v, i: lax.dynamic_slice(v, (i,), (2,)),
    "dynamic_index_in_dim": lambda v, i: lax.dynamic_index_in_dim(v, i),
    "dynamic_update_slice": lambda v, i: lax.dynamic_update_slice(v, v[:2], (i,)),
    "gather": lambda v, i: lax.gather(v, column(i), POINTS[0], (1,)),
    "scatter": lambda v, i: lax.scatter_add(v, column(i), v[:1], POINTS[1]),
}
CONTEXTS = {
    "jit": lambda f: jax.jit(f),
    "vmap": lambda f: lambda v, i: jax.vmap(f, (None, 0))(v, jnp.stack([0, i])),
    "scan": lambda f: lambda v, i: lax.map(lambda j: f(v, j), jnp.stack([0, i, 1])),
    "cond": lambda f: lambda v, i: lax.cond(i != 0, lambda: f(v, i).sum(), lambda: f(v, 99).sum()),
    "while": lambda f: lambda v, i: lax.while_loop(lambda s: s[0] < 1, lambda s: (1, f(v, i).sum()), (0, 0.0))[1],
    "grad": lambda f: jax.grad(lambda v, i: f(v, i).sum()),
}


def found(f, *args, errors=checkify.index_checks):
    return checkify.checkify(f, errors)(*args)[0].get()


@pytest.mark.parametrize("read", [lambda v: v[7], lambda v: v[-7], lambda v: v[None][0, 7]])
def test_checkify_finds_a_python_integer_out_of_range(read):
    error, _ = checkify.checkify(read, errors=checkify.index_checks)(jnp.arange(3.0))
    assert error.get() is not None


def test_checkify_reports_the_index_that_was_given():
    error, _ = checkify.checkify(lambda v: v.at[41].set(1), errors=checkify.index_checks)(jnp.arange(3.0))
    assert "index 41" in error.get()


@pytest.mark.parametrize("route", ROUTES)
def test_checkify_covers_every_route_and_kind_of_index(route):
    with jax.disable_jit():
        for kind in (int, np.int64, jnp.int8, jnp.int32, jnp.uint32):
            assert found(ROUTES[route], V, kind(1)) is None
            for index in (41,) if kind is jnp.uint32 else (41, -7):
                assert f"index {index} on axis" in found(ROUTES[route], V, kind(index))


@pytest.mark.parametrize("route", NUMPY_ROUTES)
def test_check_bounds_covers_every_route_and_kind_of_index(route):
    with jax.check_bounds(), jax.disable_jit():
        for kind in (int, np.int64, jnp.int8, jnp.int32):
            ROUTES[route](V, kind(-3))
            for index in (41, -7):
                with pytest.raises(IndexError, match=f"index {index} is"):
                    ROUTES[route](V, kind(index))


@pytest.mark.parametrize("route", ["x[i]", "set", "take_along_axis", "dynamic_slice"])
@pytest.mark.parametrize("context", CONTEXTS)
def test_checkify_reaches_into_transformations(context, route):
    checked = jax.jit(checkify.checkify(CONTEXTS[context](ROUTES[route]), checkify.index_checks))
    assert checked(V, 1)[0].get() is None
    assert "index 41 on axis" in checked(V, 41)[0].get()
    assert "index -7 on axis" in checked(V, -7)[0].get()


@pytest.mark.parametrize("context", ["jit", "vmap", "scan", "while", "grad"])
def test_check_bounds_reaches_into_transformations(context):
    run = jax.jit(CONTEXTS[context](ROUTES["set"]))
    with jax.check_bounds():
        run(V, -1)
        with pytest.raises(IndexError, match="index -7 is"):
            run(V, -7)


def test_a_function_that_was_compiled_before_is_checked():
    read = jax.jit(lambda v: v[7])
    assert read(V) == 2
    assert "index 7 " in found(read, V)


@pytest.mark.parametrize("index", [2**32 + 1, -(2**32) + 1, np.array([2**32 + 1]), np.uint64([2**63 + 1])])
def test_a_huge_index_is_not_wrapped_into_range(index):
    assert found(lambda v: v[index], V) is not None
    for read in (lambda v: v[index], jax.jit(lambda v: v[index])):
        assert read(V) == (2 if index > 0 else 0)
    assert jax.jit(lambda v: v.at[index].set(9))(V).tolist() == [0, 1, 2]


def test_each_failing_example_is_named_with_its_own_index():
    checked = jax.vmap(checkify.checkify(lambda i: V[i], checkify.index_checks))
    first, second = checked(jnp.array([5, 1, -100]))[0].get().splitlines()
    assert "index 5 " in first and "mapped index 0" in first
    assert "index -100 " in second and "mapped index 2" in second
    assert len(checked(jnp.arange(3, 1000))[0].get().splitlines()) == 8


def test_a_window_that_sticks_out_is_found():
    assert "index -1 " in found(lambda v: lax.dynamic_slice(v, (-1,), (2,)), V)
    assert found(lambda v: lax.dynamic_slice(v, (-2,), (2,)), V) is None


@pytest.mark.parametrize(
    "call",
    [
        lambda v: jnp.nonzero(v, size=5),
        lambda v: jnp.nonzero(v, size=1),
        lambda v: jnp.unique(v, size=5),
        lambda v: jnp.compress(v > 0, v, size=3),
        lambda v: jnp.histogram(v, 2, (0.0, 1.0)),
        lambda v: jnp.repeat(v, v.astype(int), total_repeat_length=5),
        lambda v: jnp.place(v, v > 0, v, inplace=False),
        lambda v: jnp.add.reduceat(v, jnp.array([0, 2])),
    ],
)
def test_the_library_trips_no_index_check_of_its_own(call):
    assert found(call, V) is None


@pytest.mark.parametrize("call", [jnp.sort, jnp.flip, jnp.max, jnp.nansum, jnp.nan_to_num, lambda x: x[:1]])
def test_moving_a_nan_is_not_generating_one(call):
    assert found(call, jnp.array([jnp.nan, 1.0]), errors=checkify.nan_checks) is None


def positive(x):
    checkify.check(x > 0, "not positive")
    return x


FAILING_AT_ZERO = {
    "nan": lambda x: jnp.log(x - 0.5),
    "div": lambda x: 1 / x,
    "index": lambda x: V[(3 - x).astype(int)],
    "user": positive,
}
SKIPPING_ZERO = {
    "cond": lambda f: lambda x: lax.cond(x != 0, f, lambda x: x, x),
    "while": lambda f: lambda x: lax.while_loop(lambda s: s[0] != 0, lambda s: (s[0] - 1, f(s[0])), (x, 0.0))[1],
}


@pytest.mark.parametrize("outside", [True, False], ids=["checkify of vmap", "vmap of checkify"])
@pytest.mark.parametrize("form", SKIPPING_ZERO)
@pytest.mark.parametrize("kind", FAILING_AT_ZERO)
def test_work_that_an_example_skips_fails_no_check(kind, form, outside):
    def checked(f):
        errors = checkify.all_checks
        return checkify.checkify(jax.vmap(f), errors) if outside else jax.vmap(checkify.checkify(f, errors))

    guarded = jax.jit(checked(SKIPPING_ZERO[form](FAILING_AT_ZERO[kind])))
    for xs in ([0.0, 2.0, 1.0], [0.0, 0.0, 0.0]):
        assert guarded(jnp.array(xs))[0].get() is None
    shifted = SKIPPING_ZERO[form](lambda x: FAILING_AT_ZERO[kind](x - 1))
    assert checked(shifted)(jnp.array([0.0, 1.0]))[0].get() is not None


@pytest.mark.parametrize(
    "stack", [lambda f: jax.vmap(jax.vmap(f)), lambda f: jax.grad(lambda x: jax.vmap(jax.vmap(f))(x).sum())]
)
@pytest.mark.parametrize("form", SKIPPING_ZERO)
def test_skipped_work_fails_no_check_in_nested_maps_or_their_gradient(form, stack):
    guarded = stack(SKIPPING_ZERO[form](lambda x: jnp.log(x - 0.5) / x + V[(3 - x).astype(int)]))
    assert found(guarded, jnp.array([[0.0, 2.0], [0.0, 0.0]]), errors=checkify.all_checks) is None


def test_a_check_outside_checkify_is_quiet_in_a_branch_not_taken():
    assert jax.vmap(SKIPPING_ZERO["cond"](positive))(jnp.array([0.0, 2.0])).tolist() == [0, 2]
