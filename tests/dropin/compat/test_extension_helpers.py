"""The smaller parts of JAX's interface for libraries."""

import functools
import gzip
import json
from collections import defaultdict
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import api_util
from jax.experimental import mesh_utils
from jax.extend import backend, core, linear_util as lu, source_info_util as names
from jax.interpreters import partial_eval as pe, xla
from numpy.testing import assert_allclose


def test_donated_leaves_and_positions():
    args, kwargs = (1, (2, None, 3), 4), {"b": [5, 6], "a": 7}
    flags = api_util.donation_vector((1,), ("b",), jax.tree.structure((args, kwargs)))
    assert flags == (False, True, True, False, False, True, True)
    assert api_util.donation_vector((2,), (), jax.tree.structure(args), kws=False) == (False, False, False, True)
    assert api_util.rebase_donate_argnums((3, 1, 5), (0, 4)) == (0, 2, 3)
    with pytest.raises(ValueError, match="both"):
        api_util.rebase_donate_argnums((1,), (1,))


def test_a_cache_of_wrapped_functions_fills_their_stores():
    calls = []
    run = lu.cache(lambda fun, x: calls.append(x) or fun.call_wrapped(x))

    def f(factor, x):
        return {"y": factor * x}

    def apply(factor):
        fun, _ = api_util.argnums_partial(lu.wrap_init(f), 1, (factor, None))
        flat, out_tree = api_util.flatten_fun_nokwargs(fun, jax.tree.structure((0,)))
        leaves = run(flat, 5)
        return out_tree().unflatten(leaves)["y"], len(calls)

    assert [apply(factor) for factor in (2, 2, 3, 2.0)] == [(10, 1), (10, 1), (15, 2), (10, 3)]
    jax.clear_caches()
    assert apply(2) == (10, 4)


def test_a_registered_cache_is_cleared_with_the_back_ends():
    remembered = functools.cache(abs)
    backend.register_backend_cache(remembered, "sizes")
    remembered(1)
    backend.clear_backends()
    assert remembered.cache_info().currsize == 0
    assert isinstance(backend.get_backend(), xla.Backend) and backend.backend_xla_version() is None


def test_name_stacks_follow_scopes():
    with jax.named_scope("a"), names.transform_name_stack("jvp"), names.extend_name_stack("b") as stack:
        assert str(stack.transform("vmap")) == "a/jvp(b)/vmap()" and names.current_name_stack() == stack
        with names.reset_name_stack():
            assert str(jax.named_call(names.current_name_stack, name="c")()) == "c"
    assert names.current_name_stack() == names.new_name_stack()
    assert "test_extension_helpers.py" in names.summarize(names.new_source_info())


def test_a_call_primitive_marks_a_function_and_is_transformed():
    marked = core.CallPrimitive("marked")
    marked.def_impl(core.call_impl)
    pe.dce_rules[marked] = pe.dce_jaxpr_call_rule

    def f(x, unused=1.0):
        return marked.bind(x, unused, subfuns=(lu.wrap_init(lambda y, z: [x * jnp.sin(y), z + 1]),), tag="t")[0]

    x = jnp.array([0.5, 2.0])
    assert_allclose([f(x), jax.jit(f)(x)], [x * np.sin(x)] * 2, rtol=1e-6)
    assert_allclose(jax.vmap(jax.grad(jax.jit(f)))(x), np.sin(x) + x * np.cos(x), rtol=1e-6)
    program = jax.make_jaxpr(jax.vmap(f))(x, x)
    assert_allclose(core.jaxpr_as_fun(program)(x, x)[0], f(x))
    smaller, used = pe.dce_jaxpr(program.jaxpr, True)
    (eqn,) = smaller.eqns
    assert (eqn.primitive, eqn.params["tag"], len(eqn.outvars), used) == (marked, "t", 1, [True, False])


def test_linear_algebra_primitives_are_those_of_lax():
    assert core.primitives.lu_p is jax.lax.linalg.lu_p
    program = jax.make_jaxpr(jax.lax.linalg.cholesky)(jnp.eye(20))
    assert core.primitives.cholesky_p in [eqn.primitive for eqn in program.eqns]


def test_a_hybrid_mesh_has_a_block_for_each_process():
    devices = [SimpleNamespace(id=n, process_index=1 - n // 4) for n in range(8)]
    mesh = mesh_utils.create_hybrid_device_mesh((2, 2), (1, 2), devices, process_is_granule=True)
    assert [[device.id for device in row] for row in mesh] == [[4, 5, 0, 1], [6, 7, 2, 3]]
    with pytest.raises(ValueError, match="2 groups"):
        mesh_utils.create_hybrid_device_mesh((2, 2), (1, 3), devices)


def test_profile_options(tmp_path):
    options = jax.profiler.ProfileOptions()
    options.host_tracer_level, options.session_id = 1, "run"
    with jax.profiler.trace(tmp_path, profiler_options=options), jax.profiler.TraceAnnotation("mine"):
        jax.jit(lambda x: -x)(1.0)
    (path,) = tmp_path.glob("plugins/profile/run/*.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["mine"]
    options.python_tracer_level = 1
    with pytest.raises(NotImplementedError, match="python_tracer_level"):
        jax.profiler.start_trace(tmp_path, profiler_options=options)


def decoded(message):
    fields, stream = defaultdict(list), iter(message)

    def number(byte):
        return byte if byte < 128 else byte - 128 + 128 * number(next(stream))

    for key in map(number, stream):
        value = number(next(stream))
        fields[key >> 3].append(bytes([next(stream) for _ in range(value)]) if key & 7 else value)
    return fields


def test_the_memory_profile_counts_live_arrays(tmp_path):
    kept = [jnp.asarray(np.full((77, 13), n, np.int16)) for n in range(3)]
    jax.profiler.save_device_memory_profile(tmp_path / "memory.prof")
    profile = decoded(gzip.decompress((tmp_path / "memory.prof").read_bytes()))
    frames = {each[1][0]: profile[6][each[2][0]] for each in map(decoded, profile[5])}
    found = [each[2] for each in map(decoded, profile[2]) if b"[77,13]" in frames[each[1][0]]]
    assert found == [[3, sum(x.nbytes for x in kept)]]
