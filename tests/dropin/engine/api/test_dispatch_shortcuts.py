"""No cache or fast path changes an answer, and compiled code is entered only with the types that it was built for."""

import dataclasses
import functools
import gc
import math
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import child
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir


class Model:
    rate = 1.0

    def scale(self, x):
        return x * self.rate

    __call__ = scale


@pytest.mark.parametrize("keeps_old", [False, True])
@pytest.mark.parametrize("form", ["method", "object", "partial"])
def test_jitting_again_sees_the_changed_object(form, keeps_old):
    model, found, old = Model(), [], []
    kept = {"object": model, "partial": functools.partial(model.scale)}
    for model.rate in (1.0, 2.0, 3.0):
        step = jax.jit(kept.get(form) or model.scale)
        found.append(float(step(1.0)))
        old += [step] * keeps_old
    assert found == [1.0, 2.0, 3.0]


def test_jitting_an_unchanged_object_again_compiles_nothing(caplog):
    model = Model()
    with jax.log_compiles():
        assert [jax.jit(model)(2.0) for _ in range(3)] == [2, 2, 2]
    assert caplog.text.count("Compiling") == 1


def test_a_trace_outlives_a_scalar_that_it_closed_over():
    model = Model()
    model.rate = jnp.float32(2)
    step = jax.jit(model)
    step(1.0)
    model.rate = jax.jit(lambda rate: rate + 1, donate_argnums=0)(model.rate)
    assert jax.grad(step)(1.0) == 2 and jax.jit(model)(1.0) == 3


def test_a_warm_jit_does_not_take_a_forwarding_pytree_for_an_array():
    @jax.tree_util.register_pytree_node_class
    class Scaled:
        def __init__(self, data, scale):
            self.data, self.scale = data, scale

        def __getattr__(self, name):
            return getattr(self.data, name)

        def sum(self):
            return self.data.sum() * self.scale

        def tree_flatten(self):
            return (self.data, self.scale), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    total, x = jax.jit(lambda v: v.sum()), jnp.ones(2)
    for _ in range(3):
        total(x)
    assert total(Scaled(x, 10.0)) == 20


def test_no_call_reads_stray_memory():
    child("""
        class Box:
            def __init__(self, value):
                self._value = value
            def __getattr__(self, name):
                return getattr(self._value, name)
        jax.tree_util.register_pytree_node(Box, lambda b: ([b._value], None), lambda _, c: Box(*c))
        total, x = jax.jit(lambda v: v.sum()), jnp.ones(16_000_000)
        for _ in range(3):
            total(x)
        assert total(Box(x)) == x.size

        total, _ = jax.closure_convert(jax.jit(jnp.sum), jnp.ones(40_000_000))
        try:
            assert total(jnp.ones(2)) == 2
        except TypeError:
            pass
    """)


@dataclasses.dataclass(frozen=True)
class Config:
    scale: float


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: (v,), lambda v: frozenset([v]), Config])
def test_static_arguments_that_are_equal_but_not_the_same(wrap):
    values = (1, 1.0, True, 0.0, -0.0, np.float32(0.0), np.float32(-0.0))
    length = jax.jit(lambda static: jnp.zeros(len(repr(static))), static_argnums=0)
    for static in map(wrap, values):
        assert [length(static).size for _ in range(3)] == [len(repr(static))] * 3


HOLDERS = {
    "jit": jax.jit(jnp.sum),
    "checkpoint": jax.checkpoint(jnp.sum),
    "custom_jvp": lambda x: jax.nn.relu(x).sum(),
    "scan": lambda x: lax.scan(lambda total, v: (total + v, None), 0.0, x)[0],
    "while": lambda x: lax.while_loop(lambda v: v[0] < 2, lambda v: v + 1, x).sum(),
    "cond": lambda x: lax.cond(x[0] > 0, jnp.sum, jnp.max, x),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("other", [np.ones(8, "f4"), np.ones(2, "f4"), np.ones(4, "i4")], ids=["long", "short", "int"])
@pytest.mark.parametrize("name", HOLDERS)
def test_a_program_with_other_operands_is_right_or_refused(name, other, compiled):
    program = jax.make_jaxpr(HOLDERS[name])(jnp.ones(4))
    converted, _ = jax.closure_convert(HOLDERS[name], jnp.ones(4))
    with pytest.raises(TypeError, match=r"traced for \(float32\[4\]\)"):
        converted(other)

    def run(x):
        return jax.core.eval_jaxpr(program.jaxpr, program.consts, x)[0]

    try:
        found = (jax.jit(run) if compiled else run)(other)
    except TypeError:
        return
    assert found == HOLDERS[name](other)


def test_a_vjp_function_refuses_residuals_of_another_shape():
    _, pull_back = jax.vjp(jax.jit(lambda x: jnp.sin(x).sum()), jnp.ones(4))
    with pytest.raises(TypeError, match="traced for"):
        jax.tree.map(lambda x: x[:2], pull_back)(1.0)


@pytest.mark.parametrize("lowering", [lambda x: x * 0.5, lambda x: x[:2]], ids=["dtype", "shape"])
def test_a_lowering_that_gives_another_type_than_promised_is_refused(lowering):
    half_p = Primitive("half")
    half_p.def_abstract_eval(lambda x: x)
    mlir.register_lowering(half_p, mlir.lower_fun(lowering, multiple_results=False))
    with pytest.raises(TypeError, match="promised"):
        jax.jit(half_p.bind)(jnp.arange(4))


@pytest.mark.parametrize("rules, expected", [(("trapezoid", "simpson"), [2, 3]), ((0.0, -0.0), [1, -1])])
def test_eager_loops_differ_by_any_parameter_of_a_primitive(rules, expected):
    def weigh(x, rule):
        return x * ({"trapezoid": 2, "simpson": 3}.get(rule) or math.copysign(1, rule))

    weigh_p = Primitive("weigh")
    weigh_p.def_abstract_eval(lambda x, rule: x)
    mlir.register_lowering(weigh_p, mlir.lower_fun(weigh, multiple_results=False))
    assert [lax.map(lambda x, rule=rule: weigh_p.bind(x, rule=rule), jnp.ones(1))[0] for rule in rules] == expected


def once(form, body):
    if form == "checkpoint":
        return jax.checkpoint(body)(jnp.float32(0))
    return lax.while_loop(lambda x: x == 0, body, jnp.float32(0))


@pytest.mark.parametrize("form", ["checkpoint", "while_loop"])
def test_an_eager_call_is_traced_once(form):
    traces = []

    def body(x):
        traces.append(1)
        return jnp.abs(x) + 1

    assert [once(form, body) for _ in range(4)] == [1] * 4
    assert len(traces) == 1


RATE = 1.0


@pytest.mark.parametrize("form", ["checkpoint", "while_loop"])
def test_an_eager_call_sees_whatever_has_changed(form, monkeypatch):
    model, table, array, module, cell = Model(), {"rate": [1.0]}, np.ones(1, "f4"), types.ModuleType("rates"), 1.0
    module.rate = 1.0

    def helper():
        return RATE

    bodies = [
        lambda x: x + RATE,
        lambda x: x + helper(),
        lambda x: x + cell,
        lambda x: x + table["rate"][0],
        lambda x: x + array[0],
        lambda x: x + model.rate,
        lambda x: x + module.rate,
    ]
    assert [once(form, body) for body in bodies * 2] == [1] * 2 * len(bodies)
    monkeypatch.setitem(globals(), "RATE", 2.0)
    model.rate = table["rate"][0] = array[0] = module.rate = cell = 2.0
    assert [once(form, body) for body in bodies] == [2] * len(bodies)

    def noisy(x):
        return x + 1 + np.random.rand()

    assert once(form, noisy) != once(form, noisy)


def test_dropping_a_jitted_closure_frees_its_arrays_at_once():
    def make(table):
        return jax.jit(lambda i: table[i]), weakref.ref(table), weakref.ref(table._value)

    gc.disable()
    try:
        look_up, table, memory = make(jnp.ones(1000))
        look_up(0), look_up(0)
        del look_up
        assert table() is None and memory() is None
    finally:
        gc.enable()


def test_a_call_that_never_starts_keeps_its_donated_argument():
    params, batch = jnp.arange(3.0), jnp.arange(3.0)
    batch.delete()
    with pytest.raises(RuntimeError):
        jax.jit(jnp.add, donate_argnums=0)(params, batch)
    with pytest.raises(MemoryError):
        jax.jit(lambda x: jnp.full((2**27, 2**27), x[0]), donate_argnums=0)(params)
    assert params.tolist() == [0, 1, 2]


def same(x):
    return x


@pytest.mark.parametrize(
    "derive",
    [
        jax.vmap(same),
        jax.checkpoint(same),
        lambda x: lax.cond(True, same, same, x),
        lambda x: lax.cond(True, lambda: x, lambda: x),
        lambda x: jax.jvp(same, (x,), (x,))[1],
        lambda x: jax.vjp(same, x)[0],
        lambda x: jax.vjp(same, x)[1](x)[0],
        lambda x: jax.grad(lambda y: (y, x), has_aux=True)(1.0)[1],
    ],
)
def test_donating_the_result_of_a_transformation_keeps_its_operand(derive):
    x = jnp.arange(3.0)
    jax.jit(lambda v: v.at[0].set(9), donate_argnums=0)(derive(x))
    assert x.tolist() == [0, 1, 2]


def test_clear_caches_while_another_thread_makes_jitted_functions():
    child("""
        import sys, threading
        sys.setswitchinterval(1e-5)
        kept, done = [jax.jit(lambda x: x) for _ in range(2000)], threading.Event()
        def make():
            while not done.is_set():
                jax.jit(lambda x: x)
        threading.Thread(target=make).start()
        try:
            for _ in range(200):
                jax.clear_caches()
        finally:
            done.set()
    """)
