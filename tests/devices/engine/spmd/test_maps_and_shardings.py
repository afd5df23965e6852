"""More of `pmap`, `shard_map` and shardings. But for those marked, these tests pass on JAX too."""

import itertools
import os
import pickle
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

A = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32)
DEVICES = jax.devices()
LINE, GRID = Mesh(np.array(DEVICES), ("i",)), Mesh(np.array(DEVICES).reshape(2, 2), ("x", "y"))
only_jiffy = pytest.mark.skipif("jiffy" not in jnp.__name__, reason="JAX differs")

COLLECTIVES = {
    "psum": lambda x: lax.psum(x, "i") * x,
    "pmean": lambda x: lax.pmean(x * x, "i") + x,
    "all_gather": lambda x: lax.all_gather(x, "i", tiled=True).cumsum()[1::4] * x,
    "all_to_all": lambda x: lax.all_to_all(x, "i", 0, 0, tiled=True) * x,
    "psum_scatter": lambda x: lax.psum_scatter(x * x, "i", tiled=True).sum() * x,
    "ppermute": lambda x: lax.ppermute(x, "i", [(0, 1), (1, 3), (3, 0)]) * x,
    "axis_index": lambda x: x * x * lax.axis_index("i"),
    "extremes": lambda x: x * (lax.pmax(lax.stop_gradient(x), "i") - lax.pmin(lax.stop_gradient(x), "i")),
}


@pytest.mark.parametrize("body", COLLECTIVES.values(), ids=COLLECTIVES)
def test_collectives_under_grad_vmap_and_scan(body):
    def repeated(x):
        return lax.scan(lambda x, _: (jnp.sin(body(x)), None), x, length=2)[0]

    def flat(x):
        return jax.shard_map(repeated, mesh=LINE, in_specs=P("i"), out_specs=P("i"))(x.ravel()).reshape(x.shape)

    x, on_one_device = A[:4] / 2, jax.vmap(repeated, axis_name="i")
    if "jiffy" not in jnp.__name__ and body in (COLLECTIVES["all_to_all"], COLLECTIVES["ppermute"]):  # Beyond its vmap.
        on_one_device = jax.pmap(repeated, "i")
    for mapped in (flat, jax.pmap(repeated, "i")):
        assert_allclose(mapped(x), on_one_device(x), atol=1e-5)
        slopes = [jax.jit(jax.grad(lambda x, f=f: (f(x) * A[4:]).sum()))(x) for f in (mapped, on_one_device)]
        assert_allclose(*slopes, atol=1e-3)
    assert_allclose(jax.vmap(flat)(np.stack([x, -x]))[1], on_one_device(-x), atol=1e-5)


def loss(w, x):
    return jnp.mean(jnp.tanh(x @ w) ** 2)


INSIDE = {
    "of a mean": (lambda w, x: jax.grad(lambda w: lax.pmean(loss(w, x), "i"))(w), 1),
    "of a jitted mean": (jax.jit(lambda w, x: jax.grad(lambda w: lax.pmean(loss(w, x), "i"))(w)), 1),
    "of each device's loss": (jax.grad(loss), 4),
    "of a varying copy": (lambda w, x: lax.pmean(jax.grad(loss)(lax.pcast(w, "i", to="varying"), x), "i"), 1),
    "by vjp": (lambda w, x: jax.vjp(lambda w: lax.psum(loss(w, x), "i"), w)[1](1.0)[0], 4),
}


@pytest.mark.parametrize("slope, factor", INSIDE.values(), ids=INSIDE)
def test_gradients_inside_shard_map(slope, factor):
    mapped = jax.shard_map(slope, mesh=LINE, in_specs=(P(), P("i")), out_specs=P())
    for run in (mapped, jax.jit(mapped)):
        assert_allclose(run(A[0], A), factor * jax.grad(loss)(A[0], A), atol=1e-5)


def test_second_derivatives_and_varying_inputs_inside_shard_map():
    def total(w, x):
        return lax.pmean(loss(w, x), "i")

    def both(w, x):
        return jax.grad(lambda w: jnp.sum(jax.grad(total)(w, x) ** 2))(w), jax.grad(total, 1)(w, x)

    second, by_x = jax.shard_map(both, mesh=LINE, in_specs=(P(), P("i")), out_specs=(P(), P("i")))(A[0], A)
    assert_allclose(second, jax.grad(lambda w: jnp.sum(jax.grad(loss)(w, A) ** 2))(A[0]), atol=1e-5)
    assert_allclose(by_x, jax.grad(loss, 1)(A[0], A), atol=1e-6)


@pytest.mark.parametrize("spec", [P("x", "y"), P("y", "x"), P(("y", "x")), P(None, ("x", "y")), P("y"), P()], ids=str)
def test_each_device_gets_the_piece_that_its_sharding_names(spec):
    x = jax.device_put(A, sharding := NamedSharding(GRID, spec))
    totals = jax.shard_map(lambda x: x.sum()[None, None], mesh=GRID, in_specs=spec, out_specs=P("x", "y"))(x)
    for shard in x.addressable_shards:
        assert_array_equal(shard.data, A[shard.index])
        assert_allclose(np.asarray(totals)[divmod(shard.device.id, 2)], A[shard.index].sum(), atol=1e-5)
    assert_array_equal(jax.shard_map(lambda x: x, mesh=GRID, in_specs=spec, out_specs=spec)(x), A)
    pieces = [shard.data for shard in x.addressable_shards][::-1]
    assert_array_equal(jax.make_array_from_single_device_arrays(A.shape, sharding, pieces), A)
    assert_array_equal(jax.make_array_from_callback(A.shape, sharding, A.__getitem__), A)
    assert_array_equal(pickle.loads(pickle.dumps(x)), A)


def test_shardings_follow_the_work():
    x = jax.device_put(A, NamedSharding(GRID, P("x", "y")))
    cases = [(jnp.sin, P("x", "y")), (jnp.transpose, P("y", "x")), (partial(jnp.sum, axis=0), P("y")), (jnp.sum, P())]
    for function, spec in cases:
        for y in (function(x), *map(jax.jit(function), [x] * 3)):
            assert y.sharding.is_equivalent_to(NamedSharding(GRID, spec), y.ndim) and y.committed
    wanted = NamedSharding(GRID, P(None, "x"))
    assert jax.jit(lambda x: lax.with_sharding_constraint(x + 1, wanted) * 2)(A).sharding.is_equivalent_to(wanted, 2)
    assert jax.jit(jnp.cos, in_shardings=wanted)(A).sharding.is_equivalent_to(wanted, 2)
    with jax.set_mesh(GRID):
        assert jax.jit(jnp.cos, out_shardings=P(None, "x"))(A).sharding == wanted


@only_jiffy
def test_a_sharding_that_an_earlier_release_pickled():
    stored = pickle.loads(Path(__file__).with_name("sharding.pickle").read_bytes())
    for sharding in (stored, pickle.loads(pickle.dumps(stored))):
        assert sharding == NamedSharding(GRID, P("x")) and not sharding.is_fully_replicated
        assert_array_equal(jax.device_put(A, sharding).addressable_data(3), A[4:])


def test_arrays_on_single_devices():
    there = jax.device_put(A, DEVICES[2])
    assert (there + 1).device == jax.jit(jnp.sin)(there).device == DEVICES[2]
    on_one = jax.shard_map(jnp.sin, mesh=Mesh(np.array(DEVICES[2:3]), ("i",)), in_specs=P("i"), out_specs=P("i"))
    for y in (jnp.zeros_like(there), jax.pmap(jnp.sin, devices=DEVICES[2:3])(A[:1]), on_one(A)):
        assert y.devices() == {DEVICES[2]}
    with pytest.raises(ValueError, match="incompatible devices"):
        there + jax.device_put(A, DEVICES[1])


def test_pmap_with_axes_static_arguments_and_fewer_devices():
    def f(x, scale, power, shift):
        return {"own": x**power * scale + shift, "all": lax.psum(x, "i")}

    options = dict(in_axes=(1, None, None), out_axes={"own": 1, "all": None}, static_broadcasted_argnums=2)
    result = jax.pmap(f, "i", **options)(A[:, :3], 2.0, 2, shift=np.arange(3.0))
    assert_allclose(result["own"], 2 * A[:, :3] ** 2 + np.arange(3), rtol=1e-5)
    assert_allclose(result["all"], A[:, :3].sum(1), atol=1e-5)
    assert result["own"].devices() == set(DEVICES[:3])


@only_jiffy
def test_nested_pmaps():
    inner = jax.pmap(lambda x: (lax.psum(x, "i") - lax.psum(x, "j"), count_up(x)), "j")
    differences, counts = jax.pmap(inner, "i")(x := np.array([[1, 2], [30, 40]]))
    assert_array_equal(differences, x.sum(0) - x.sum(1, keepdims=True))
    assert_array_equal(counts, x)
    with pytest.raises(ValueError, match="needs 8 devices"):
        jax.pmap(inner, "i")(np.ones((4, 2), int))


def count_up(limit):
    return lax.while_loop(lambda n: n < limit, lambda n: n + 1, 0 * limit)


def test_loops_and_their_derivatives_on_each_device():
    def chain(x, rate):
        count, x = lax.scan(lambda s, _: ((s[0] + 1, jnp.sin(s[1]) * rate), None), (0, x), length=10_000)[0]
        return count, x

    mapped = jax.shard_map(chain, mesh=LINE, in_specs=(P("i"), P()), out_specs=(P(), P("i")))
    count, x = jax.jit(mapped)(A, 1.1)
    assert count == 10_000
    assert_allclose(x, chain(A, 1.1)[1], rtol=1e-5)
    slopes = [jax.grad(lambda rate, f=f: f(A, rate)[1].sum())(1.1) for f in (mapped, jax.jit(mapped), chain)]
    assert_allclose(slopes, slopes[2], rtol=1e-4)
    assert jax.pmap(count_up)(np.array([3, 0, 50, 7])).tolist() == [3, 0, 50, 7]


@only_jiffy
def test_loops_run_side_by_side():
    def step(n):
        jax.debug.callback(meeting.wait)
        return n + 1

    meeting = threading.Barrier(4, timeout=60)  # Only four threads at once can pass it.
    assert jax.pmap(lambda n: lax.while_loop(lambda n: n < 3, step, n))(np.zeros(4, int)).tolist() == [3] * 4


def test_only_the_taken_branch_has_effects():
    seen = []
    report = lambda x: lax.cond(x > 1, lambda: jax.debug.callback(lambda x: seen.append(int(x)), x), lambda: None)  # noqa: E731
    jax.block_until_ready(jax.pmap(lambda x: (report(x), x))(np.arange(4)))
    jax.effects_barrier()
    assert sorted(seen) == [2, 3]


def test_a_branch_that_would_never_end_runs_only_where_it_is_chosen():
    def f(x):
        return lax.cond(x > 2, lambda: lax.while_loop(lambda n: n < 10, lambda n: n + x - 2, 0 * x), lambda: 0 * x)

    assert jax.pmap(f)(np.arange(1, 5)).tolist() == [0, 0, 10, 10]


@only_jiffy
def test_only_work_that_outweighs_the_threads_gets_them():
    def runs_apart(f, *args):
        return "= side_by_side[" in str(jax.make_jaxpr(jax.pmap(f))(*args))

    def repeated(length):
        return lambda x: lax.fori_loop(0, length, lambda _, x: jnp.sin(x), x)

    def perhaps_squared(x):
        return lax.cond(x[0, 0] > 0, lambda: x @ x, lambda: x)

    assert runs_apart(repeated(10**5), A[:4]) and not runs_apart(repeated(40), A[:4])
    assert runs_apart(perhaps_squared, np.ones((4, 200, 200))) and not runs_apart(perhaps_squared, np.ones((4, 8, 8)))


@pytest.mark.parametrize("method", [None, "expand_dims"])
def test_a_callback_sees_one_devices_values(method):
    def centred(x):
        return jax.pure_callback(lambda x: x - x.mean(), x, x, vmap_method=method)

    assert_allclose(jax.pmap(centred)(A[:4]), A[:4] - A[:4].mean(1, keepdims=True), atol=1e-6)
    found = jax.shard_map(centred, mesh=GRID, in_specs=P("x", "y"), out_specs=P("x", "y"), check_vma=False)(A)
    assert_allclose(found[4:, :4], A[4:, :4] - A[4:, :4].mean(), atol=1e-6)


def test_every_device_calls_back():
    seen, numbers = [], itertools.count()
    report = jax.jit(partial(jax.debug.callback, lambda x: seen.append(float(x))))
    jax.pmap(lambda x: report(lax.psum(x, "i")), "i")(np.ones(4))
    jax.effects_barrier()
    assert seen == [4.0] * 4
    drawn = jax.pmap(lambda _: io_callback(lambda: np.int32(next(numbers)), np.int32(0)))(A[:4])
    assert sorted(drawn.tolist()) == [0, 1, 2, 3]


def test_a_custom_vmap_rule_is_not_for_devices():
    f = jax.custom_batching.custom_vmap(lambda x: x + 1)
    f.def_vmap(lambda size, batched, x: (x + 100, True))
    assert_allclose(jax.pmap(f)(A[:4]), A[:4] + 1)


def test_vmap_around_loops_on_each_device():
    limits = np.arange(12).reshape(3, 4)
    assert_array_equal(jax.vmap(jax.pmap(count_up))(limits), limits)
    assert "stablehlo.while" in jax.pmap(count_up).lower(limits[0]).as_text()


def test_jit_traces_again_under_another_mesh():
    f = jax.jit(lambda x: jax.shard_map(lambda x: x - x.mean(), in_specs=P("i"), out_specs=P("i"))(x))
    for count, wanted in ((4, [0] * 4), (2, [-0.5, 0.5] * 2), (4, [0] * 4)):
        with jax.set_mesh(Mesh(np.array(DEVICES[:count]), ("i",))):
            assert [f(np.arange(4.0)).tolist() for _ in range(3)] == [wanted] * 3


def test_groups_of_unequal_size():
    groups = dict(axis_name="i", axis_index_groups=[[2], [0, 1, 3]])
    totals, least = jax.pmap(lambda x: (lax.psum(x, **groups), lax.pmin(x, **groups)), "i")(np.arange(1, 5))
    assert (totals.tolist(), least.tolist()) == ([7, 7, 3, 7], [1, 1, 3, 1])


def test_shardings_reach_derived_arrays():
    rows = NamedSharding(LINE, P("i"))
    x, constrained = jax.device_put(A, rows), partial(lax.with_sharding_constraint, shardings=rows)
    assert jnp.zeros_like(x).sharding == rows
    assert jax.jit(jax.vmap(constrained))(A).sharding.is_equivalent_to(NamedSharding(LINE, P(None, "i")), 2)
    assert jax.jit(jax.grad(lambda x: (constrained(x) ** 2).sum()))(A).sharding.is_equivalent_to(rows, 2)
    assert_array_equal(jax.jit(constrained)(A[:6]), A[:6])
    assert jax.eval_shape(jax.jit(jnp.sin, out_shardings=rows), A).sharding == rows
    compiled = jax.jit(jnp.sin, in_shardings=rows).lower(A).compile()
    assert compiled.input_shardings == ((rows,), {}) and compiled.output_shardings.is_equivalent_to(rows, 2)


@only_jiffy
def test_debug_nans_names_the_operation_on_several_devices():
    def falling(x):
        return lax.while_loop(lambda x: x > -3, lambda x: x - 1 + 0 * jnp.sqrt(x), x)

    for run in (jax.jit(jnp.sqrt, in_shardings=NamedSharding(LINE, P("i"))), jax.pmap(jnp.sqrt), jax.pmap(falling)):
        with jax.debug_nans(True), pytest.raises(FloatingPointError, match="from sqrt"):
            run(np.float32([4, 1, -1, 0]))


def test_only_a_copy_is_donated_to_other_devices():
    x = jnp.asarray(A[:4])
    jax.pmap(jnp.sin, donate_argnums=0)(x)
    assert_array_equal(x, A[:4])


def test_smap_and_retyped_axes():
    with jax.set_mesh(GRID):
        centred = jax.jit(
            jax.smap(lambda x, y: x - x.mean(1, keepdims=True) + y, in_axes=(1, None), out_axes=1, axis_name="y")
        )
        assert_allclose(centred(A, 1.0)[:, 4:], A[:, 4:] - A[:, 4:].mean(1, keepdims=True) + 1, atol=1e-6)
        count = jax.sharding.explicit_axes(lambda _: len(jax.sharding.get_abstract_mesh().explicit_axes), axes="x")
        assert count(jnp.asarray(A), in_sharding=P("x")) == 1
    with jax.set_mesh(jax.make_mesh((4,), ("i",))):
        assert jax.sharding.auto_axes(jnp.sin)(jnp.asarray(A), out_sharding=P(None, "i")).sharding.spec == P(None, "i")


@only_jiffy
def test_drawing_a_sharding(capsys):
    jax.debug.visualize_array_sharding(jax.device_put(A, NamedSharding(GRID, P(None, "x"))))
    assert capsys.readouterr().out.split("\n")[:2] == ["+---------+---------+", "| CPU 0,1 | CPU 2,3 |"]


def summed_along_y(x):
    return jax.shard_map(lambda x: lax.psum(x, "y"), mesh=GRID, in_specs=P("x"), out_specs=P("x"), check_vma=False)(x)


@only_jiffy
def test_a_collective_along_a_vmaps_mesh_axis_is_refused():
    with pytest.raises(NotImplementedError, match="spmd_axis_name"):
        jax.vmap(summed_along_y, spmd_axis_name="y")(A)


@only_jiffy
@pytest.mark.parametrize(
    "message, call",
    [
        (r"axis 1 of the shape \(8, 6\).*'i'", lambda: jax.device_put(A[:, :6], NamedSharding(LINE, P(None, "i")))),
        ("axis 0.*'i'", lambda: jax.shard_map(jnp.sin, mesh=LINE, in_specs=P("i"), out_specs=P("i"))(A[:3])),
        ("'z'", lambda: jax.shard_map(jnp.sin, mesh=LINE, in_specs=P("z"), out_specs=P())(A)),
        ("may differ along.*'i'", lambda: jax.shard_map(jnp.sin, mesh=LINE, in_specs=P("i"), out_specs=P())(A)),
        ("device count is 4", lambda: jax.pmap(jnp.sin)(A)),
        ("one size", lambda: jax.pmap(jnp.add)(A[:2], A[:3])),
        ("unbound axis name: j.*'i'", lambda: jax.pmap(lambda x: lax.psum(x, "j"), "i")(A[:4])),
    ],
)
def test_errors_say_which(message, call):
    with pytest.raises((ValueError, NameError), match=message):
        call()


@pytest.mark.parametrize(
    "setting, source",
    [
        ({"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}, ""),
        ({}, "jax.config.update('jax_num_cpu_devices', 3)"),
    ],
)
def test_other_ways_to_set_the_count(setting, source):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"} | setting
    command = [sys.executable, "-c", f"import jax\n{source}\nprint(jax.device_count())"]
    assert subprocess.run(command, env=environment, capture_output=True, text=True).stdout == "3\n"


def test_numpyros_parallel_chains_equal_its_sequential_ones():
    import numpyro
    from numpyro.infer import MCMC, NUTS

    def model():
        numpyro.sample(
            "y", numpyro.distributions.Normal(numpyro.sample("mean", numpyro.distributions.Normal())), obs=A[0]
        )

    def means(method, progress_bar=False):
        mcmc = MCMC(
            NUTS(model), num_warmup=50, num_samples=50, num_chains=2, chain_method=method, progress_bar=progress_bar
        )
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples(group_by_chain=True)["mean"]

    assert_allclose(means("parallel", progress_bar=True), means("sequential"), atol=1e-2)
