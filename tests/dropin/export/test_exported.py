"""Exporting, loading and calling."""

import re
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.experimental import serialize_executable
from jax.extend.core import Primitive
from jax.interpreters import mlir
from numpy.testing import assert_allclose, assert_array_equal

X = np.array([0.5, -1, 2], "f")


def reloaded(function, *args, order=0, **options):
    return export.deserialize(export.export(jax.jit(function), **options)(*args).serialize(order))


def test_the_example_in_the_docs_prints_what_is_shown(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs" / "exporting.md").read_text(encoding="utf-8")
    (source,), (shown,) = (re.findall(rf"^```{kind}\n(.*?)^```$", page, re.M | re.S) for kind in ("python", "text"))
    monkeypatch.chdir(tmp_path)
    exec(source, {})
    assert capsys.readouterr().out == shown


def test_trees_keywords_and_static_arguments():
    function = jax.jit(lambda pair, power, *, by: {1: [pair[0] ** power, None], 0: pair[1] * by["k"]}, static_argnums=1)
    loaded = export.deserialize(export.export(function)((X, 2), 3, by={"k": True}).serialize())
    assert loaded.fun_name == "<lambda>" and loaded.platforms == ("cpu",) and loaded.nr_devices == 1
    assert [aval.str_short() for aval in loaded.in_avals] == ["float32[3]", "int32[]", "bool[]"]
    result = loaded.call((X.astype("d")[::-1], 5), by={"k": True})
    assert (result[0], result[1][0].tolist(), result[1][1]) == (5, [8, -1, 0.125], None)
    with pytest.raises(ValueError, match=r"was exported for \(args, kwargs\)"):
        loaded.call([X, 5], by={"k": True})
    with pytest.raises(ValueError, match=r"takes bool\[\] as kwargs\['by'\]\['k'\], but got int32"):
        loaded.call((X, 5), by={"k": 1})


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint8", "bfloat16", "float8_e4m3fn", "float16", "complex64"])
def test_constants_keep_their_bits(dtype):
    constant = jnp.arange(6).reshape(2, 3).astype(dtype)
    found = reloaded(lambda: (constant, constant[:0], jax.random.key(3))).call()
    assert found[0].tobytes() == constant.tobytes() and found[1].shape == (0, 3) and found[2] == jax.random.key(3)


def test_weights_are_stored_once_and_outlast_their_array():
    weights = jnp.ones((100, 100)) + 1
    exported = export.export(jax.jit(lambda x: jnp.tanh(x @ weights)))(jnp.ones(100))
    assert 40_000 < len(exported.serialize(vjp_order=2)) < 50_000
    weights.delete()
    assert_allclose(exported.call(jnp.full(100, 0.001)), np.tanh(0.2), rtol=1e-5)


def test_transformations_of_a_loaded_function():
    def function(x, count):
        return jnp.sin(x * count).sum() ** 2, count + 1

    loaded = reloaded(function, X, 2, order=2)
    for transform in (
        lambda f: jax.jit(lambda x: f(x, 2)[0]),
        lambda f: lambda x: jax.vmap(f, (None, 0))(x, jnp.arange(3))[0],
        lambda f: jax.jacrev(jax.grad(lambda x: f(x, 2)[0])),
        lambda f: jax.grad(lambda x: jax.vmap(f, (0, None))(jnp.stack([x, -x * x]), 2)[0].sum()),
        lambda f: jax.grad(lambda x: lax.scan(lambda c, _: (c * f(c, 1)[0], None), x, length=2)[0].sum()),
    ):
        assert_allclose(transform(loaded.call)(X), transform(function)(X), rtol=1e-4, atol=1e-5)
    assert [aval.dtype for aval in loaded.vjp().out_avals] == [jnp.float32, jax.dtypes.float0]


def test_derivatives_come_only_from_the_stored_vjps():
    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))

    def function(x):
        return (5 * clipped(x) + lax.stop_gradient(x) * jax.checkpoint(jnp.abs)(x)).sum()

    once, never = reloaded(function, X, order=1), reloaded(function, X)
    assert once.has_vjp() and not once.vjp().has_vjp() and not never.has_vjp()
    assert_allclose(jax.grad(once.call)(X), [1.5, 2, 3])
    for attempt in (jax.grad(never.call), jax.jacrev(jax.grad(once.call)), lambda _: once.serialize(2)):
        with pytest.raises(ValueError, match="no VJP of"):
            attempt(X)
    with pytest.raises(TypeError, match="no forward-mode derivative"):
        jax.jvp(once.call, (X,), (X,))


def test_classes_must_be_registered():
    class Pair(NamedTuple):
        a: object
        b: object

    @jax.tree_util.register_pytree_node_class
    class Tagged:
        def __init__(self, tag, value):
            self.tag, self.value = tag, value

        def tree_flatten(self):
            return [self.value], self.tag

        @classmethod
        def tree_unflatten(cls, tag, children):
            return cls(tag, *children)

    exported = export.export(jax.jit(lambda pair: Tagged("sum", pair.a + pair.b)))(Pair(1, 2))
    with pytest.raises(ValueError, match="register_namedtuple_serialization"):
        exported.serialize()
    export.register_namedtuple_serialization(Pair, serialized_name="test.Pair")
    with pytest.raises(ValueError, match="register_pytree_node_serialization"):
        exported.serialize()
    options = {"serialize_auxdata": str.encode, "deserialize_auxdata": bytes.decode}
    export.register_pytree_node_serialization(Tagged, serialized_name="test.Tagged", **options)
    result = export.deserialize(exported.serialize()).call(Pair(3, 4))
    assert (type(result), result.tag, result.value) == (Tagged, "sum", 7)
    with pytest.raises(ValueError, match="already registered"):
        export.register_namedtuple_serialization(Pair, serialized_name="test.Other")


def test_what_holds_code_or_state_is_refused():
    library_p, ref = Primitive("of_a_library"), jax.new_ref(jnp.zeros(3))
    library_p.def_abstract_eval(lambda x: x)
    mlir.register_lowering(library_p, mlir.lower_fun(jnp.sin, multiple_results=False))
    for function, message in (
        (lambda x: jax.pure_callback(np.sin, x, x), "calls a Python function"),
        (lambda x: lax.fori_loop(0, 2, lambda i, _: jax.debug.print("{}", i), None), "calls a Python function"),
        (library_p.bind, "library's own primitive"),
        (lambda x: x + ref[...], "Ref"),
    ):
        with pytest.raises(NotImplementedError, match=message):
            export.export(jax.jit(function))(X)
    with pytest.raises(ValueError, match="closes over traced values"):
        jax.jit(lambda x: export.export(jax.jit(lambda: x))())(X)
    with pytest.raises(ValueError, match=r"result of jax\.jit"):
        export.export(lambda x: x)


def test_a_ref_of_its_own_is_fine():
    def function(x):
        ref = jax.new_ref(x)
        ref[0] += 1
        return ref[...]

    assert reloaded(function, X).call(X).tolist() == [1.5, -1, 2]


def test_platforms():
    def function(x):
        return jax.jit(lambda x: lax.platform_dependent(x, cpu=jnp.abs, default=jnp.negative))(x)

    with pytest.raises(ValueError, match="was exported for"):
        reloaded(function, X, platforms=["cuda"]).call(X)
    anywhere = reloaded(function, X, platforms=["cuda"], disabled_checks=[export.DisabledSafetyCheck.platform()])
    assert_array_equal(anywhere.call(X), -X)
    assert_array_equal(reloaded(function, X).call(X), abs(X))
    with pytest.raises(ValueError, match="is called for 'cuda'"):
        reloaded(reloaded(function, X).call, X, platforms=["cuda"])


@pytest.mark.parametrize("platforms", [["cpu", "cuda", "tpu"], ["tpu", "cuda", "cpu"]])
def test_one_export_keeps_each_platforms_branch(platforms):
    def function(x):
        return lax.platform_dependent(x, cpu=lambda x: x * x, cuda=lambda x: 3 * x, default=jnp.negative).sum()

    loaded = export.deserialize(export.export(jax.jit(function), platforms=platforms)(X).serialize(vjp_order=1))
    again = reloaded(loaded.call, X, platforms=["cuda", "cpu"])
    assert loaded.call(X) == again.call(X) == (X * X).sum()
    assert_array_equal(jax.grad(loaded.call)(X), 2 * X)
    unchecked = [export.DisabledSafetyCheck.platform()]
    for outer in (loaded, again):
        assert reloaded(outer.call, X, platforms=["cuda"], disabled_checks=unchecked).call(X) == 3 * X.sum()
    assert reloaded(loaded.call, X, platforms=["tpu"], disabled_checks=unchecked).call(X) == -X.sum()


def test_a_compiled_function_is_stored_and_loaded():
    compiled = jax.jit(lambda x, *, k: {"y": x * k}).lower(X, k=2.0).compile()
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    assert isinstance(loaded, jax.stages.Compiled) and loaded(X, k=4.0)["y"].tolist() == [2, -4, 8]
