"""Deleting or donating a result leaves every other array alone: no result is an operand, a constant or another result.

The sweep calls every public function with arguments that leave it little to do. JIFFY_TEST_SWEEP=1 adds more of them.
"""

import importlib
import inspect
import os
import typing
import warnings

import jax
import jax.numpy as jnp
import pytest

SWEEP = os.environ.get("JIFFY_TEST_SWEEP") == "1"
MODULES = ["numpy", "numpy.fft", "numpy.linalg", "lax", "ops", "nn", "scipy.fft"]
GIVE_THEIR_OPERAND = {"array", "asarray", "astype", "from_dlpack"}  # With copy=False, the Array API says that they do.
TOUCH_THE_PROCESS = {"save", "savez", "load", "fromfile", "set_printoptions", "printoptions"}
TYPES = [((), "int32"), ((1,), "float32"), ((1, 1), "bool"), ((0,), "complex64")]
if SWEEP:
    SHAPES = (), (0,), (1,), (3,), (1, 1), (2, 2), (1, 1, 1)
    TYPES = [(shape, dtype) for shape in SHAPES for dtype in ("bool", "uint8", "int32", "float32", "complex64")]


@pytest.mark.parametrize(
    "derive",
    [lambda x: x.flatten(), lambda x: jnp.pad(x, 0), lambda x: jnp.roll(x, 0), lambda x: jnp.tile(x, 1), jnp.squeeze],
    ids=["flatten", "pad", "roll", "tile", "squeeze"],
)
def test_donating_a_result_keeps_the_operand(derive):
    x = jnp.arange(3.0)
    jax.jit(lambda v: v + 1, donate_argnums=0)(derive(x))
    assert not x.is_deleted()


overwrite = jax.jit(lambda v: v.at[0].set(9), donate_argnums=0)
DERIVED = {
    "x[:]": lambda x: x[:],
    "x[...]": lambda x: x[...],
    "x + 0": lambda x: x + 0,
    "+x": lambda x: +x,
    "T": lambda x: x.T,
    "get": lambda x: x.at[:].get(),
    "set everything": lambda x: jnp.zeros(3).at[:].set(x, wrap_negative_indices=False),
    "add nothing": lambda x: x.at[:0].add(1),
    "apply to nothing": lambda x: x.at[:0].apply(jnp.sin),
    "keyword": lambda x: jnp.reshape(a=x, shape=3),
    "nested lists": lambda x: jnp.block([x]),
    "r_": lambda x: jnp.r_[x],
    "einsum": lambda x: jnp.einsum("i->i", x),
    "split": lambda x: jnp.split(x, 1)[0],
    "closure": lambda x: jnp.vectorize(lambda _: x)(0),
    "bin edges": lambda x: jnp.histogram(x, x)[1],
    "reduce": lambda x: jax.lax.reduce(x, 0.0, jax.lax.add, ()),
}


@pytest.mark.parametrize("name", DERIVED)
def test_an_update_in_place_of_a_donated_result_does_not_reach_the_operand(name):
    x = jnp.arange(3.0)
    derived = DERIVED[name](x)
    assert overwrite(derived).tolist() == [9, 1, 2]
    assert derived.is_deleted() and x.tolist() == [0, 1, 2]


def test_donating_the_operand_keeps_a_result_that_shares_its_memory():
    x = jnp.arange(3.0)
    flat = x.flatten()
    overwrite(x)
    assert flat.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "make",
    [lambda: jnp.zeros(()), lambda: jnp.ones(1), lambda: jnp.asarray(1), lambda: jnp.arange(1), lambda: jnp.int8(1)],
)
def test_donating_a_constant_keeps_it_for_others(make):
    before = make().tolist()
    jax.jit(lambda v: v.at[...].set(9), donate_argnums=0)(make())
    assert make().tolist() == before


def test_doing_nothing_to_a_deleted_array_is_an_error():
    x = jnp.arange(3.0)
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        x.flatten()


def test_a_traced_program_holds_a_closed_over_array_once():
    x = jnp.arange(3.0)
    assert len(jax.make_jaxpr(lambda v: v * x.flatten() + x.flatten())(x).consts) == 1


def functions_of(module):
    if module == "methods":
        members = {name: getattr(value, "fget", value) for name, value in vars(jax.Array).items()}
        yield from ((name, value) for name, value in members.items() if inspect.isfunction(value))
        for ufunc in (jnp.add, jnp.subtract, jnp.maximum, jnp.logaddexp, jnp.logical_or, jnp.negative):
            for name in ("reduce", "accumulate", "at", "reduceat", "outer"):
                yield f"{ufunc.__name__}.{name}", getattr(ufunc, name)
        return
    package = importlib.import_module(f"jax.{module}")
    for name in getattr(package, "__all__", None) or dir(package):
        value = getattr(package, name)
        if callable(value) and not (name.startswith("_") or inspect.isclass(value) or typing.get_origin(value)):
            yield name, value


def idle_calls(function, x, nothing):
    """Positional and keyword arguments. Most of them are wrong for any one function."""
    parameters = inspect.signature(function).parameters.values()
    always = {p.name: False for p in parameters if p.name == "inplace"}
    positional = [p for p in parameters if p.kind < p.VAR_POSITIONAL]
    least = sum(p.default is p.empty for p in positional)
    most = 2 if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(positional)
    others = [0, 1, (), x, x.shape, nothing, lambda a, *_: a] + [tuple(range(x.ndim)), x.dtype] * SWEEP
    calls = [(x,), ([x],), *[call for y in others for call in ((x, y), (y, x), ([x], y))]]
    if least == 3 or SWEEP:
        calls += [call for y in others for z in (0, x, ()) for call in ((x, y, z), (y, x, z))]
    yield from ((args, always) for args in calls if least <= len(args) <= most)
    for p in parameters:
        if least <= 1 and p.default is not p.empty and p.name not in ("out", "device", "out_sharding"):
            yield from (((x,), {**always, p.name: value}) for value in (0, (), x))


def shares_an_object(function, operands, nothing):
    seen = {id(x): x for x in (*operands, nothing)}
    for x in operands:
        for args, kwargs in idle_calls(function, x, nothing):
            try:
                result = function(*args, **kwargs)
            except Exception:
                continue
            for y in jax.tree.leaves(result):
                if isinstance(y, jax.Array) and id(y) in seen:
                    return True
                seen[id(y)] = y
    return False


@pytest.mark.parametrize("module", [*MODULES, "methods"])
def test_every_result_is_an_object_of_its_own(module):
    operands, nothing = [jnp.ones(shape, dtype) for shape, dtype in TYPES], jnp.zeros(0, int)
    functions = {name: function for name, function in functions_of(module) if name not in TOUCH_THE_PROCESS}
    with jax.disable_jit(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sharing = {name for name, function in functions.items() if shares_an_object(function, operands, nothing)}
    assert sharing == GIVE_THEIR_OPERAND & functions.keys()
