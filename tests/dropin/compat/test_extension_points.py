"""What libraries plug into: their own traces, mapped types, linear calls, wrapped functions and lowering rules.

Every test passes on JAX 0.10.2 too, except those with `beyond_jax` in their names.
"""

import pickle
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import opt_einsum
import pytest
from jax import ad_checkpoint, lax
from jax.api_util import argnums_partial, debug_info
from jax.custom_derivatives import linear_call
from jax.extend import core, linear_util as lu
from jax.interpreters import batching, mlir, partial_eval, xla
from numpy.testing import assert_allclose, assert_array_equal

X = np.float32([[1, -2, 3], [0.5, 4, -1]])


def wrapped(function):
    return lu.wrap_init(function, debug_info=debug_info("test", abs, (), {}))


class Noted(jax.core.Tracer):
    def __init__(self, trace, value):
        super().__init__(trace, jax.typeof(value))
        self.value = value


class SineAsCosine(jax.core.Trace):
    """Notes the primitives that it sees, and changes one."""

    def __init__(self, below, seen):
        super().__init__()
        self.below, self.seen = below, seen

    def opened(self, x):
        return x.value if isinstance(x, Noted) else x

    def stage_value(self, value):
        return Noted(self, self.below.stage_value(value))

    def process_primitive(self, primitive, tracers, params):
        self.seen[primitive.name] = params
        if primitive is core.primitives.jit_p:
            with core.set_current_trace(self):
                return core.jaxpr_as_fun(params["jaxpr"])(*tracers)
        values, primitive = list(map(self.opened, tracers)), lax.cos_p if primitive is lax.sin_p else primitive
        result = primitive.bind_with_trace(self.below, values, list(map(jax.typeof, values)), params)
        return [Noted(self, y) for y in result] if primitive.multiple_results else Noted(self, result)

    def process_custom_jvp_call(self, primitive, fun, jvp, tracers, *, symbolic_zeros):
        values, params = list(map(self.opened, tracers)), {"subfuns": (fun, jvp), "symbolic_zeros": symbolic_zeros}
        results = primitive.bind_with_trace(self.below, values, list(map(jax.typeof, values)), params)
        return [Noted(self, y) for y in results]


def sine_as_cosine(function, seen):
    def changed(x):
        with core.take_current_trace() as below:
            assert isinstance(below, jax.core.Trace)
            trace = SineAsCosine(below, seen)
            with core.set_current_trace(trace):
                return trace.opened(function(Noted(trace, x)))

    return changed


@jax.custom_jvp
def steep(x):
    return x


steep.defjvps(lambda tangent, result, x: 10 * tangent)


@pytest.mark.parametrize("around", [lambda f: f, jax.jit, jax.vmap, jax.grad, lambda f: jax.jit(jax.vmap(jax.grad(f)))])
def test_a_librarys_trace_goes_under_any_transformation(around):
    def program(wave, x):
        return lax.fori_loop(0, 2, lambda _, y: 2 * y, steep(jax.jit(wave)(x)).reshape(-1, 1)).sum()

    seen = {}
    found = around(sine_as_cosine(lambda x: program(jnp.sin, x), seen))(jnp.asarray(X))
    assert_allclose(found, around(lambda x: program(jnp.cos, x))(X), rtol=1e-6)
    assert seen["reshape"]["dimensions"] is None and seen["sin"] == {"accuracy": None} and "inline" in seen["jit"]


def test_an_interpreter_binds_each_equation_again_and_keeps_custom_rules():
    def function(x):
        return (steep(x) @ x.T).reshape(4).sum()

    program = jax.make_jaxpr(function)(X)

    def again(x):
        values = dict(zip(program.jaxpr.invars, [x]))
        for eqn in program.eqns:
            args = [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in eqn.invars]
            result = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
            values.update(zip(eqn.outvars, result if eqn.primitive.multiple_results else [result]))
        return values[program.jaxpr.outvars[0]]

    assert_allclose(jax.grad(again)(X), jax.grad(function)(X))
    assert [eqn.params["precision"] for eqn in program.eqns if eqn.primitive is lax.dot_general_p] == [None]


def test_beyond_jax_a_spare_parameter_that_would_change_the_result_is_refused():
    with pytest.raises(NotImplementedError, match="dimensions"):
        lax.reshape_p.bind(X, new_sizes=(6,), dimensions=(1, 0), sharding=None)


class Record(NamedTuple):
    each: object
    shared: object

    @property
    def shape(self):
        return self.each.shape


@pytest.fixture
def record_is_vmappable():
    batching.register_vmappable(
        Record,
        int,
        int,
        lambda part, index, record, axis: Record(part(record.each, axis), record.shared),
        lambda part, size, record, axis: Record(part(size, record.each, axis), record.shared),
        None,
    )
    yield
    batching.unregister_vmappable(Record)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_vmappable_type_maps_only_the_parts_that_it_chooses(record_is_vmappable, axis):
    def step(records, scale):
        (record,) = records
        return {"next": Record(record.each * record.shared.sum() * scale, record.shared)}

    mapped = jax.vmap(step, (axis, None), axis)
    for function in (mapped, jax.jit(mapped)):
        result = function([Record(jnp.asarray(X), jnp.ones(5))], 2.0)["next"]
        assert_array_equal(result.each, 10 * X)
        assert_array_equal(result.shared, np.ones(5))


def doubled_backwards(weights, x):
    """The transpose is twice the true one, to show which was used."""
    return linear_call(lambda w, v: {"y": w @ v}, lambda w, ct: 2 * w.T @ ct["y"], weights, x)["y"]


@pytest.mark.parametrize("around", [lambda f: f, jax.jit])
def test_linear_call_uses_its_own_transpose_and_twice_gives_the_function(around):
    x, ct = jnp.arange(3.0), jnp.ones(2)
    function = around(lambda v: doubled_backwards(X, v))
    transposed = around(lambda y: jax.linear_transpose(function, x)(y)[0])
    assert_allclose(jax.jvp(function, (x,), (x + 1,)), (X @ x, X @ (x + 1)))
    assert_allclose(jax.grad(lambda v: function(v).sum())(x), 2 * X.T @ ct)
    assert_allclose(jax.linear_transpose(transposed, ct)(x)[0], X @ x)


def test_beyond_jax_linear_call_is_mapped_and_differentiated_by_its_residuals():
    weights, xs = jnp.stack([X, 3 * X]), jnp.asarray(X)
    by_weights, by_xs = jax.grad(lambda *args: jax.vmap(doubled_backwards)(*args).sum(), (0, 1))(weights, xs)
    assert_allclose(by_xs, 2 * weights.sum(1))
    assert_allclose(by_weights, np.broadcast_to(X[:, None], (2, 2, 3)))


def test_beyond_jax_linear_call_may_close_over_traced_values_and_checks_its_transpose():
    scaled = jax.jit(lambda s, x: linear_call(lambda _, v: s * v, lambda _, ct: 2 * s * ct, (), x))
    assert jax.grad(scaled, 1)(3.0, 1.0) == 6
    with pytest.raises(TypeError, match="linear_args has"):
        jax.grad(lambda x: linear_call(lambda _, v: v.sum(), lambda _, ct: ct, (), x))(jnp.ones(3))


def test_generator_transformations_convert_arguments_and_results():
    @lu.transformation
    def shifted(by, *args):
        yield (yield [x + by for x in args], {}) - by

    @lu.transformation_with_aux
    def counted(*args):
        yield (yield args, {}), len(args)

    (function, count), (_, never) = counted(shifted(wrapped(lambda a, b: a * b), 1)), counted(wrapped(abs))
    assert function.call_wrapped(2, 3) == 11
    assert lu.merge_linear_aux(never, count) == (False, 2)


def test_beyond_jax_a_generators_block_ends_when_the_function_raises():
    @lu.transformation
    def in_double_precision(*args):
        with jax.enable_x64():
            yield (yield args, {})

    with pytest.raises(ZeroDivisionError):
        in_double_precision(wrapped(lambda: 1 / 0)).call_wrapped()
    assert not jax.config.jax_enable_x64


def test_argnums_partial_fixes_the_other_arguments():
    function, chosen = argnums_partial(wrapped(lambda *args: args), (0, -1), (1, [2], 3), False)
    assert tuple(chosen) == (1, 3) and function.call_wrapped("a", "b") == ("a", [2], "b")


def test_beyond_jax_a_class_with_handlers_is_taken_for_an_array(monkeypatch):
    class Boxed:
        shape, dtype = X.shape, X.dtype

        def __array__(self, dtype=None, copy=None):
            return X

    for table in (xla.canonicalize_dtype_handlers, jax.core.pytype_aval_mappings):
        monkeypatch.setitem(table, Boxed, table[np.ndarray])
    assert jax.typeof(Boxed()) == jax.typeof(X)
    assert_array_equal(jax.jit(lambda x: -x)(Boxed()), -X)
    assert_array_equal(jax.grad(lambda x: (x * x).sum())(Boxed()), 2 * X)


def lowered_by(rule):
    primitive = core.Primitive("of_a_library")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, rule)
    return jax.jit(primitive.bind)


def test_a_lowering_rule_may_pass_values_on_or_call_other_rules():
    def by_callback(ctx, x):
        arguments = ctx, lambda x: (np.negative(x),), None, [x], ctx.avals_in, ctx.avals_out
        return mlir.emit_python_callback(*arguments, has_side_effect=False, returns_token=False)[0]

    assert_array_equal(lowered_by(lambda ctx, x: [x])(X), X)
    assert_array_equal(lowered_by(lambda ctx, x: mlir.lower_fun(jnp.abs, False)(ctx, x))(X), abs(X))
    assert_array_equal(lowered_by(by_callback)(X), -X)


def test_beyond_jax_a_rule_that_builds_mlir_is_refused():
    with pytest.raises(NotImplementedError, match="MLIR lowering rule of the primitive 'of_a_library'"):
        lowered_by(lambda ctx, x: x.type.results)(X)


def test_a_rule_for_dead_code_prunes_a_librarys_equation():
    def keep_used(used, eqn):
        invars, outvars = ([v for v, u in zip(side, used) if u] for side in (eqn.invars, eqn.outvars))
        return used, eqn.replace(invars=invars, outvars=outvars)

    each = core.Primitive("each")
    each.multiple_results = True
    each.def_abstract_eval(lambda *avals: avals)
    partial_eval.dce_rules[each] = keep_used
    program = jax.make_jaxpr(lambda a, b: each.bind(a, b)[1])(1.0, 2.0)
    assert partial_eval.dce_jaxpr(program.jaxpr, [True])[1] == [False, True]


def test_libraries_that_look_at_a_values_class_take_it_for_one_of_jax():
    packages = []

    def product(x):
        packages.append(type(x).__module__.partition(".")[0])
        return opt_einsum.contract("ij,kj,kl->", x, x, x)

    x = jnp.asarray(X)
    assert isinstance(product(x), jax.Array)
    assert_allclose(jax.jit(product)(x), product(x))
    assert_allclose(jax.grad(product)(x), jax.grad(lambda x: jnp.einsum("ij,kj,kl->", x, x, x))(x))
    assert_allclose(jax.vmap(product)(x[None])[0], product(x))
    assert packages == ["jaxlib", "jax", "jaxlib", "jax", "jax", "jaxlib"]


def test_beyond_jax_the_class_has_every_member_of_an_array_and_a_tracer_has_no_contents():
    x = jnp.arange(3)
    assert {name for name in dir(x) if name[0] != "_" and not hasattr(jax.Array, name)} <= {"is_cut", "own_part"}
    assert jax.tree.map(jax.Array.tolist, [x]) == [[0, 1, 2]] and jax.Array.block_until_ready(x) is x
    assert pickle.loads(pickle.dumps(type(x))) is type(x)
    assert not jax.jit(lambda t: hasattr(t, "sharding") or hasattr(t, "block_until_ready"))(x)


def test_equinox_calls_a_function_without_inlining_it():
    import equinox.internal as eqxi

    function = eqxi.noinline(lambda x: jnp.sin(x) * 2)
    gradient = jax.jit(jax.vmap(jax.grad(lambda x: function(function(x)).sum())))
    assert_allclose(gradient(X), 4 * np.cos(2 * np.sin(X)) * np.cos(X), rtol=1e-5)


def test_equinox_finalises_a_program_to_standard_primitives():
    import equinox.internal as eqxi

    def function(x):
        return lax.cond(eqxi.unvmap_any(x > 0), lambda: steep(lax.stop_gradient(x)), lambda: jax.jit(steep)(-x))

    program = eqxi.finalise_jaxpr(jax.make_jaxpr(function)(X))
    assert not any(name in str(program) for name in ("unvmap", "custom_jvp", "stop_gradient"))
    assert_array_equal(core.jaxpr_as_fun(program)(X)[0], X)


def test_code_can_ask_which_transformations_it_is_under():
    def where(seen, x):
        seen += core.unsafe_am_i_under_a_jit_DO_NOT_USE(), core.unsafe_am_i_under_a_vmap_DO_NOT_USE()
        seen += [list(core.unsafe_get_axis_names_DO_NOT_USE()), jax.core.is_concrete(x)]
        return x

    seen = []
    jax.vmap(lambda x: where(seen, x), axis_name="i")(X)
    jax.jit(lambda x: where(seen, x))(X)
    assert seen == [False, True, ["i"], False, True, False, [], False]


def test_a_librarys_reduction_is_mapped_and_unused_constants_are_dropped():
    total = core.Primitive("total")
    total.def_impl(lambda x, axes: jnp.sum(x, axes))
    total.def_abstract_eval(lambda x, axes: x.update(shape=tuple(np.delete(x.shape, axes).tolist())))
    batching.defreducer(total)
    assert_array_equal(jax.vmap(lambda x: total.bind(x, axes=(0,)), 1)(jnp.asarray(X)), X.sum(0))
    program = jax.make_jaxpr(lambda a: (a * X, a * X.T))(1.0)
    assert partial_eval.dce_jaxpr_consts(program.jaxpr, [False, True])[1:] == ([False, True], [True])


def test_a_policy_may_answer_in_names():
    def count(answer):
        function = jax.checkpoint(lambda x: jnp.sin(jnp.exp(x)), policy=lambda *_, **__: answer)
        return str(jax.make_jaxpr(jax.grad(function))(1.0)).count("= exp ")

    assert (count(ad_checkpoint.Saveable), count(ad_checkpoint.Recompute)) == (1, 2)


def test_beyond_jax_a_trace_gets_a_scans_groups_as_later_releases_give_them(monkeypatch):
    monkeypatch.setattr(jax.version, "__version_info__", (0, 11, 2))
    seen, x = {}, jnp.asarray(X)
    total = sine_as_cosine(lambda x: lax.scan(lambda c, row: (c + row * x[0], None), x[1], x)[0], seen)(x)
    assert_allclose(total, X[1] + X.sum(0) * X[0])
    assert [group.vals for group in seen["scan"]["ft_in"].update("abc").unpack()] == [("a",), ("b",), ("c",)]


def test_a_subclass_of_primitive_may_give_its_rules_as_methods():
    class Tag(core.Primitive):
        def impl(self, x):
            return x

        def abstract_eval(self, x):
            return x, jax.core.no_effects

    assert jax.make_jaxpr(Tag("tag").bind)(X).out_avals == [jax.typeof(X)]
    assert_array_equal(Tag("tag").bind(X), X)


def test_beyond_jax_a_primitive_that_no_program_holds_is_a_key_and_refuses_to_bind():
    assert isinstance(lax.approx_top_k_p, core.Primitive) and lax.reduce_p is core.primitives.reduce_p
    with pytest.raises(NotImplementedError, match="approx_top_k_p"):
        lax.approx_top_k_p.bind(X, k=1)
