"""Why a function is traced again, and when its traces are let go."""

import dataclasses
import functools
import gc
import pickle
import warnings
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jiffy._engine.api import trace_cache
from jiffy._engine.api.compiling import retracing
from jiffy._engine.runtime.running import loop_cache


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: jax.Array
    mode: str = dataclasses.field(metadata={"static": True})


ONE, TWO = np.ones(1, "f"), np.ones(2, "f")


@pytest.mark.filterwarnings("ignore:.*has been compiled")  # Every case makes the same lambda again.
@pytest.mark.parametrize("setting", [jax.explain_cache_misses, jax.log_compiles], ids=["misses", "compiles"])
@pytest.mark.parametrize(
    "first, second, cause",
    [
        (({"w": ONE},), ({"w": TWO},), "data['w'] changed from float32[1] to float32[2]"),
        ((ONE,), (ONE.astype("i"),), "data changed from float32[1] to int32[1]"),
        ((1.0,), (np.float32(1),), "data changed from float32[] (weakly typed, like a Python number) to float32[]"),
        ((ONE, 1), (ONE, 2), "static argument steps changed from 1 to 2"),
        ((ONE, 1), (ONE, 1.0), "static argument steps changed from 1 to 1.0"),
        ((ONE,), (ONE, 2), "static argument steps changed from its default to 2"),
        ((ONE, object()), (ONE, object()), "object objects compare by identity"),
        (([ONE, [ONE]],), ([ONE, [ONE, ONE]],), "data[1] changed from a list of 1 to a list of 2"),
        (({"a": ONE},), ({"b": ONE},), "data changed from a dict with keys ['a'] to a dict with keys ['b']"),
        ((None,), (ONE,), "data changed from None to an array"),
        ((Layer(ONE, "train"),), (Layer(ONE, "test"),), "static part of data changed from ('train',) to ('test',)"),
        ((Layer(ONE, np.ones(2)),), (Layer(TWO, np.ones(2)),), "static values that cannot be compared"),
        ((ONE, 1), (ONE, 1, ONE), "the arguments changed from (data) to (data, extra)"),
    ],
)
def test_the_log_names_what_changed(first, second, cause, setting, caplog):
    model = jax.jit(lambda data, steps=0, extra=None: data, static_argnums=1)
    model(*first)
    with setting(True):
        model(*second)
        model(*second)
    (line,) = [message for message in caplog.messages if message.startswith("Tracing")]
    assert cause in line and "test_recompiling.py:" in line


def test_the_log_names_a_setting_and_compares_with_the_nearest_call(caplog):
    add = jax.jit(lambda x, y: x + y)
    add(ONE, ONE), add(TWO, TWO)
    with jax.explain_cache_misses(True), jax.numpy_rank_promotion("raise"):
        add(ONE, ONE)
    assert caplog.messages[0].endswith(": jax_numpy_rank_promotion changed from 'allow' to 'raise'.")


@pytest.mark.parametrize("fresh, cause", [(False, r"x changed from float32\[4\] to float32\[5\]"), (True, "new func")])
def test_a_function_that_keeps_recompiling_earns_one_warning(fresh, cause, monkeypatch):
    monkeypatch.setattr(retracing, "COMPILES_BEFORE_WARNING", 5)
    kept = jax.jit(lambda x: x)
    with pytest.warns(retracing.RecompilationWarning, match=cause) as caught:
        for size in range(1, 12):
            jax.jit(lambda x: -x)(ONE) if fresh else kept(np.ones(size, "f"))
    assert [warning.filename for warning in caught] == [__file__]


def test_tracing_that_compiles_nothing_earns_no_warning(monkeypatch):
    monkeypatch.setattr(retracing, "COMPILES_BEFORE_WARNING", 5)
    inner = jax.jit(lambda x: x.sum())
    with warnings.catch_warnings(action="error"):
        assert jax.jit(lambda x: sum(inner(x[:n]) for n in range(1, 9)))(jnp.ones(8)) == 36
        for size in range(9, 20):
            jax.eval_shape(inner, jnp.ones(size))


def with_own_rule(function):
    custom = jax.custom_jvp(lambda x: function(x))
    custom.defjvp(lambda primals, tangents: (function(*primals), tangents[0]))
    return jax.jit(custom)(1.0)


USES = {
    "jit": lambda f: jax.jit(f)(1.0),
    "grad": lambda f: (jax.jit(jax.grad(f))(1.0), jax.grad(jax.jit(f))(1.0)),
    "vmap": lambda f: jax.vmap(jax.jit(f))(TWO),
    "eager loop": lambda f: lax.fori_loop(0, 3, lambda _, x: f(x), np.float32(1)),
    "custom rule": with_own_rule,
    "its own static argument": lambda f: jax.jit(f, static_argnums=1)(1.0, f),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_dead_function_and_its_arrays_are_let_go(use):
    def closure_over(table):
        return lambda x, _=None: (x * table).sum()

    table = jnp.arange(100.0)
    function = closure_over(table)
    for _ in range(3):
        use(function)
    references = weakref.ref(function), weakref.ref(table._value)
    del function, table
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_an_object_whose_compiled_method_calls_back_into_it_is_let_go():
    class Model:
        def __init__(self):
            self.run = jax.jit(self.forward)

        def forward(self, x):
            return jax.pure_callback(self.on_host, x, x)

        def on_host(self, x):
            return x

    model = Model()
    model.run(ONE)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_few_eager_loops_keep_their_callbacks():
    references = []
    for _ in range(loop_cache.LOOPS_WITH_OBJECTS_KEPT + 2):
        note = functools.partial(float)
        lax.fori_loop(0, 1, lambda _, x, note=note: (jax.debug.callback(note, x), x)[1], 1.0)
        references.append(weakref.ref(note))
    gc.collect()
    assert references[0]() is references[1]() is None


def test_signatures_are_bounded(monkeypatch):
    monkeypatch.setattr(trace_cache, "SIGNATURES_KEPT", 3)
    same = jax.jit(lambda x: x)
    for size in range(8):
        same(np.ones(size))
    assert same._cache_size() == 3


def test_traces_are_shared_by_wrappers_but_not_copied_with_attributes():
    double = functools.partial(jnp.multiply, 2)
    assert jax.jit(double)(1) == 2 and jax.jit(double)._cache_size() == 1
    assert jax.jit(functools.wraps(double)(lambda x: 3 * x))(1) == 3
    assert jax.jit(pickle.loads(pickle.dumps(double)))._cache_size() == 0
