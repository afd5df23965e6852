"""What `typeof` says of explicit and varying mesh axes, and that results are laid out as it says."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AxisType, auto_axes, explicit_axes

VALUES = np.arange(32, dtype="float32").reshape(8, 4)
MODES = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def mesh():
    with jax.set_mesh(made := jax.make_mesh((2, 2), ("x", "y"))):
        yield made


CASES = {
    "elementwise": (lambda a: jnp.sin(a) + np.ones(4, "float32"), P("x", "y")),
    "transpose": (lambda a: a.T, P("y", "x")),
    "sum": (lambda a: a.sum(0, keepdims=True), P(None, "y")),
    "split an axis": (lambda a: a.reshape(4, 2, 2, 2), P("x", None, "y", None)),
    "merge axes": (lambda a: a[:2].ravel(), P(("x", "y"))),
    "merge axes that both have several rows in a piece": (lambda a: a.ravel(), P(("x", "y"))),
    "an operation with no rule for splitting": (lambda a: jnp.linalg.norm(a, axis=0), P("y")),
    "broadcast_arrays": (lambda a: jnp.broadcast_arrays(1.0, a)[0], P("x", "y")),
    "linear_transpose": (lambda a: jax.linear_transpose(lambda b: b.sum(1), a)(a[:, 0])[0], P("x", "y")),
    "product": (lambda a: a @ np.ones((4, 6), "float32"), P("x", None)),
    "operands that disagree": (lambda a: a[:4] + a[:4].T, P("x", "y")),
    "a slice that does not divide": (lambda a: a[:3], P(None, "y")),
    "stack": (lambda a: jnp.stack([a, a], 1), P("x", None, "y")),
    "zeros_like": (jnp.zeros_like, P("x", "y")),
    "reshard": (lambda a: jax.reshard(a, P(("y", "x"))), P(("y", "x"), None)),
    "scan": (lambda a: lax.scan(lambda c, _: (c * 2, c.T), a, length=3)[1], P(None, "y", "x")),
    "cond": (lambda a: lax.cond(a[0, 0] > 1, jnp.sin, jnp.cos, a), P("x", "y")),
    "vmap of a call": (jax.vmap(jax.jit(jnp.cos), out_axes=1), P("y", "x")),
    "grad": (jax.grad(lambda a: jax.reshard(a, P()).sum()), P("x", "y")),
    "grad of a constant": (jax.grad(lambda a: 1.0), P("x", "y")),
    "shard_map": (jax.shard_map(lambda a: lax.psum(a, "y"), out_specs=P("x")), P("x", None)),
    "shard_map of some axes": (jax.shard_map(jnp.sin, out_specs=P("x"), axis_names={"x"}), P("x", "y")),
    "auto_axes": (auto_axes(jnp.sin, out_sharding=P(None, "x")), P(None, "x")),
    "a Ref": (lambda a: jax.new_ref(a)[...] * 2, P("x", "y")),
}


@MODES
@pytest.mark.parametrize("function, spec", CASES.values(), ids=CASES)
def test_a_type_says_how_the_result_is_laid_out(wrap, function, spec, mesh):
    def checked(a):
        result = function(a)
        assert jax.typeof(result).sharding.spec == spec
        return result

    assert wrap(checked)(jax.device_put(VALUES, P("x", "y"))).sharding == jax.NamedSharding(mesh, spec)


@MODES
@pytest.mark.parametrize("name", [name for name in CASES if "does not divide" not in name])
def test_types_say_the_same_on_a_mesh_of_one_device(wrap, name):
    with jax.set_mesh(one := jax.make_mesh((1, 1), ("x", "y"))):
        test_a_type_says_how_the_result_is_laid_out(wrap, *CASES[name], one)


def test_every_call_on_one_device_reports_the_sharding_that_it_made():
    with jax.set_mesh(one := jax.make_mesh((1,), ("x",))):
        make, put = jax.jit(lambda: jnp.ones(4, out_sharding=P("x"))), jax.jit(jnp.sin, out_shardings=P("x"))
        for x in [function() for function in (make, lambda: put(VALUES[0])) for _ in range(4)]:
            assert x.sharding == jax.NamedSharding(one, P("x")) and str(jax.typeof(x)) == "float32[4@x]"


@MODES
def test_mesh_axes_of_size_one_can_be_left_out_of_types(wrap):
    with jax.set_mesh(jax.make_mesh((2, 1), ("x", "y"))), jax.remove_size_one_mesh_axis_from_type(True):
        assert str(jax.typeof(wrap(jnp.transpose)(jax.device_put(VALUES, P("x", "y"))))) == "float32[4,8@x]"


def test_a_function_is_traced_for_each_sharding():
    like = jax.jit(lambda a: jnp.ones(a.shape, out_sharding=jax.typeof(a).sharding))
    for spec in [P("x", None), P(None, "y"), P("x", None)] * 2:
        assert like(jax.device_put(VALUES, spec)).sharding.spec == spec


def test_only_the_axes_that_are_explicit_here_are_in_a_type():
    seen = []

    def note(a):
        seen.append(jax.typeof(a).sharding.spec)
        return a

    jax.jit(auto_axes(note, axes="x", out_sharding=P()))(jax.device_put(VALUES, P("x", "y")))
    with jax.set_mesh(jax.make_mesh((4,), ("z",), (AxisType.Auto,))):
        jax.jit(lambda a: explicit_axes(note, in_sharding=P("z"))(note(a)))(jax.device_put(VALUES, P("z")))
    assert seen == [P(None, "y"), P(None, None), P("z", None)]


@MODES
def test_a_type_says_along_which_axes_a_value_varies(wrap):
    def varying(a, b):
        values = a, b, a + lax.axis_index("y"), lax.psum(a, "x"), lax.pcast(b, "y", to="varying"), jnp.zeros_like(a)
        assert ["".join(sorted(jax.typeof(x).mat.varying)) for x in values] == ["x", "", "xy", "", "y", "x"]

    jax.shard_map(wrap(varying), in_specs=(P("x"), P()), out_specs=None)(VALUES, VALUES)


@MODES
def test_shard_map_updates_each_piece_of_a_ref(wrap):
    ref = jax.new_ref(jax.device_put(VALUES, P("x")))
    wrap(jax.shard_map(lambda ref: ref.set(lax.axis_index("x"), 0), out_specs=None))(ref)
    assert ref[:, 0].tolist() == [0, 4, 8, 12, 1, 20, 24, 28] and ref.sharding.spec[0] == "x"


@MODES
def test_the_gradient_of_a_reduced_array_is_unreduced(wrap):
    w, x = jax.device_put(jnp.ones(4), P(reduced={"x"})), jax.device_put(VALUES, P("x"))
    gradient = jax.grad(lambda w, x: (x @ w).sum())
    by_devices = jax.shard_map(gradient, out_specs=P(unreduced={"x"}))
    added_up = jax.shard_map(lambda g: lax.psum(g, "x"), out_specs=P())
    for found in (wrap(gradient)(w, x), wrap(by_devices)(w, x)):
        assert found.sharding.spec == P(None, unreduced={"x"})
        np.testing.assert_array_equal(sum(np.asarray(s.data) for s in found.addressable_shards[::2]), VALUES.sum(0))
        np.testing.assert_array_equal(wrap(added_up)(found), VALUES.sum(0))
        np.testing.assert_array_equal(jax.reshard(found, P()), VALUES.sum(0))


@MODES
def test_gradients_through_a_custom_rule_and_a_call(wrap, mesh):
    doubled = jax.custom_vjp(lambda a: a)
    doubled.defvjp(lambda a: (a, None), lambda _, cotangent: (2 * cotangent,))
    column = jax.jit(jax.vmap(lambda row: lax.dynamic_slice(row, (0,), (2,))))
    for function, wanted in ((doubled, [2, 2, 2, 2]), (column, [1, 1, 0, 0])):
        found = wrap(jax.grad(lambda a, f=function: f(a).sum()))(jax.device_put(VALUES, P("x")))
        assert found.sharding == jax.NamedSharding(mesh, P("x", None)) and found.tolist() == [wanted] * 8
