import ctypes
import gc
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import ffi, lax
from jax.errors import JaxRuntimeError
from jax.extend.core import Primitive
from jax.interpreters import mlir, xla
from numpy.testing import assert_array_equal

SCALAR = jax.ShapeDtypeStruct((), np.float32)
MANUAL = Path(__file__).parents[3] / "docs" / "foreign-calls.md"
either_way = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])


def example(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The manual's handler is built with the others, since XLA's header takes seconds to compile."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    try:
        headers = ffi.include_dir()
    except FileNotFoundError:
        pytest.skip("needs jaxlib's headers")
    path = tmp_path_factory.mktemp("ffi") / "libcube.so"
    source = Path(__file__).with_name("handlers.cc").read_text(encoding="utf-8") + example("cpp")
    command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-pthread", "-I", headers, "-o", path, "-x", "c++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    loaded = ctypes.CDLL(str(path))
    loaded.TakeNotes.restype = ctypes.c_char_p
    loaded.CounterId.restype = loaded.CounterInfo.restype = ctypes.c_void_p
    capsules = {"type_id": ffi.pycapsule(loaded.CounterId()), "type_info": ffi.pycapsule(loaded.CounterInfo())}
    ffi.register_ffi_type("counter", capsules)
    for name in "scale describe read_attributes increment later on_stream".split():
        ffi.register_ffi_target(name, ffi.pycapsule(loaded[name]))
    ffi.register_ffi_target(
        "count", {"instantiate": ffi.pycapsule(loaded.start), "execute": ffi.pycapsule(loaded.count)}
    )
    for name in ("untyped_sum", "untyped_pair"):
        ffi.register_ffi_target(name, ffi.pycapsule(loaded[name]), api_version=0)
    return loaded


@pytest.fixture(autouse=True)
def notes(library):
    def take():
        jax.effects_barrier()
        return library.TakeNotes().decode().split()

    gc.collect(0)
    take()
    return take


def scale(x, factor=2, **options):
    return ffi.ffi_call("scale", jax.ShapeDtypeStruct(x.shape, x.dtype), **options)(x, factor=np.float32(factor))


def increment(x, **options):
    return ffi.ffi_call("increment", jax.ShapeDtypeStruct(x.shape, x.dtype), input_output_aliases={0: 0}, **options)(x)


def matrix(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_the_manuals_example(library, monkeypatch):
    monkeypatch.chdir(Path(library._name).parent)
    exec(example("python"), names := {})
    assert_array_equal(names["slopes"], [0, 6, 24])


@either_way
@pytest.mark.parametrize("x", [matrix(), matrix(0, 3), matrix(3, 4).T, matrix(9)[::2], matrix(70_000)], ids=np.shape)
def test_any_array_is_an_operand(run, x):
    assert_array_equal(run(scale)(x), 2 * x)


@either_way
def test_attributes_of_every_kind(run, notes):
    call = ffi.ffi_call("read_attributes", (), has_side_effect=True)
    sizes, bounds = np.arange(6, dtype=np.int32)[::2], {"low": -1, "high": np.float32(2.5)}
    run(lambda: call(small=np.uint16(7), flag=True, count=2**40, rate=0.25, label="né", range=bounds, sizes=sizes))()
    assert notes() == ["1", str(2**40), "0.25", "7", "né", "-1", "2.5", "0", "2", "4"]


@either_way
def test_dtypes_and_keys_have_xlas_numbers(run, notes):
    operands = [jnp.zeros(2, dtype) for dtype in (bool, jnp.int8, jnp.uint32, jnp.bfloat16, jnp.complex64)]
    run(ffi.ffi_call("describe", (), has_side_effect=True))(*operands, jax.random.key(0), 1.5)
    assert notes() == ["1:2", "2:2", "8:2", "16:2", "15:2", "8:2", "11"]


@either_way
def test_layouts_change_memory_and_not_shapes(run, notes):
    x, order = matrix(2, 3, 4), (2, 0, 1)
    assert_array_equal(run(partial(scale, input_layouts=[order]))(x).ravel(), 2 * x.transpose(order).ravel())
    counted = jax.ShapeDtypeStruct(x.shape, np.int8)
    y = run(ffi.ffi_call("describe", counted, input_layouts=[order], output_layouts=order))(x)
    assert_array_equal(y.transpose(order).ravel(), np.arange(24))
    assert notes() == ["11:2:3:4"]


@either_way
@pytest.mark.parametrize(
    ("method", "seen"),
    [
        ("sequential", ["11:2:4", "11:5"] * 3),
        ("sequential_unrolled", ["11:2:4", "11:5"] * 3),
        ("expand_dims", ["11:3:2:4", "11:1:5"]),
        ("broadcast_all", ["11:3:2:4", "11:3:5"]),
        ("legacy_vectorized", ["11:3:2:4", "11:5"]),
    ],
)
def test_vmap_methods(run, method, seen, notes):
    x = matrix(2, 3, 4)
    call = ffi.ffi_call("describe", SCALAR, vmap_method=method, input_layouts=[(1, 0), None])
    assert np.asarray(run(jax.vmap(call, (1, None)))(x, matrix(5))).shape == (3,)
    assert notes() == seen
    mapped = jax.vmap(partial(scale, vmap_method=method, input_layouts=[(1, 0)], output_layouts=(1, 0)), 1, 1)
    assert_array_equal(run(mapped)(x), 2 * x)


def test_a_map_over_devices_calls_the_handler_on_each_whatever_the_method(notes):
    for method in (None, "broadcast_all"):
        jax.pmap(ffi.ffi_call("describe", SCALAR, vmap_method=method))(matrix(1, 3)).block_until_ready()
        assert notes() == ["11:3"]


def test_an_aliased_operand_is_left_as_it_was():
    x, constant = jnp.zeros(40), jnp.ones(40)
    assert_array_equal(increment(x), np.ones(40))
    step = jax.jit(lambda x: (increment(x) + x, increment(constant), lax.fori_loop(0, 5, lambda _, x: increment(x), x)))
    for _ in range(2):
        assert_array_equal(step(x), np.repeat([[1], [2], [5]], 40, axis=1))
    assert_array_equal([x, constant], [np.zeros(40), np.ones(40)])
    assert_array_equal(jax.jit(increment, donate_argnums=0)(jnp.zeros(40)), np.ones(40))


def test_only_a_call_with_side_effects_outlives_its_results(notes):
    def body(x, _):
        ffi.ffi_call("describe", SCALAR)(x, x)
        ffi.ffi_call("describe", SCALAR, has_side_effect=True)(x)
        return x, None

    jax.jit(lambda x: lax.scan(body, x, length=3))(1.0)
    assert notes() == ["11"] * 3


def test_a_call_stays_under_what_guards_it():
    bad = jnp.float32(-1)
    assert jax.jit(lambda n, x: lax.fori_loop(0, n, lambda _, total: total + scale(x), 0.0))(0, bad) == 0
    guarded = jax.vmap(lambda x: lax.cond(x > 0, partial(scale, vmap_method="expand_dims"), abs, x))
    assert_array_equal(jax.jit(guarded)(jnp.array([-1.0, 3.0])), [1, 6])


def test_a_compiled_loop_never_enters_python():
    loop = jax.jit(lambda x: lax.fori_loop(0, 1000, lambda _, x: scale(x, 1), x))
    x, events = loop(jnp.ones(3)), []
    sys.setprofile(lambda *event: events.append(event))
    try:
        loop(x)
    finally:
        sys.setprofile(None)
    assert len(events) < 500


def test_threads_share_a_program():
    loop = jax.jit(lambda x: lax.fori_loop(0, 2000, lambda _, x: increment(x), x))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(loop, matrix(8, 3))), matrix(8, 3) + 2000)


@either_way
def test_errors_become_exceptions(run):
    with pytest.raises(JaxRuntimeError, match="OUT_OF_RANGE: a negative element"):
        run(scale)(-jnp.ones(3))
    with pytest.raises(JaxRuntimeError, match="(?s)INVALID_ARGUMENT.*dtype"):
        run(scale)(jnp.ones(3, int))
    with pytest.raises(JaxRuntimeError, match="does not offer XLA_FFI_Stream_Get"):
        run(ffi.ffi_call("on_stream", SCALAR))()
    assert run(scale)(jnp.ones(())) == 2


@either_way
def test_a_future_is_waited_for(run):
    later = run(ffi.ffi_call("later", SCALAR))
    assert later(4.0) == 8
    with pytest.raises(JaxRuntimeError, match="a negative element"):
        later(-4.0)


def test_state_lasts_as_long_as_its_program(notes):
    counter = jax.jit(lambda: ffi.ffi_call("count", SCALAR, has_side_effect=True)(first=np.float32(5)))
    assert [counter() for _ in range(3)] == [5, 6, 7]
    gc.collect()
    notes()
    del counter
    gc.collect()
    assert notes() == ["freed"]


@either_way
def test_untyped_handlers(run):
    assert run(ffi.ffi_call("untyped_sum", SCALAR, custom_call_api_version=1))(1.0, 2.0) == 3
    pair = ffi.ffi_call("untyped_pair", [SCALAR] * 2, custom_call_api_version=3, legacy_backend_config="Abc")
    assert_array_equal(run(pair)(1.0), [4, ord("A")])


@either_way
def test_a_librarys_primitive_is_lowered_to_a_handler(run):
    primitive = Primitive("scaled")
    primitive.def_abstract_eval(lambda x, **_: x)
    primitive.def_impl(partial(xla.apply_primitive, primitive))
    mlir.register_lowering(primitive, ffi.ffi_lowering("on_a_gpu"), platform="cuda")
    x, scaled = matrix(2, 3), partial(primitive.bind, factor=np.float32(3))
    with pytest.raises(NotImplementedError, match="for cuda"):
        run(scaled)(x)
    mlir.register_lowering(primitive, ffi.ffi_lowering("scale", operand_layouts=[(0, 1)]), platform="cpu")
    assert_array_equal(run(scaled)(x).ravel(), 3 * x.T.ravel())


def test_what_cannot_be_called_is_refused(library):
    ffi.register_ffi_target("gpu_only", ffi.pycapsule(library.scale), platform="CUDA")
    ffi.register_ffi_target("too_new", ffi.pycapsule(library.from_the_future))
    ffi.register_ffi_target("stateless", ffi.pycapsule(library.count))
    reasons = {"gpu_only": "only for cuda", "too_new": "version 7.0", "absent": "NOT_FOUND", "stateless": "no instant"}
    for name, reason in (reasons | {"untyped_sum": "api_version=0"}).items():
        with pytest.raises(JaxRuntimeError, match=reason):
            jax.jit(ffi.ffi_call(name, SCALAR))()
    x = jnp.ones(3)
    for error, reason, attempt in [
        (ValueError, "already", lambda: ffi.register_ffi_target("scale", ffi.pycapsule(library.later))),
        (TypeError, "PyCapsule", lambda: ffi.register_ffi_target("raw", library.later)),
        (ValueError, "one type", lambda: ffi.ffi_call("increment", SCALAR, input_output_aliases={0: 0})(x)),
        (ValueError, "must pair", lambda: scale(x, input_output_aliases={0: 1})),
        (ValueError, "does not order", lambda: scale(x, input_layouts=[(1,)])),
        (ValueError, "64-bit", lambda: ffi.ffi_call("scale", np.zeros(3))),
        (TypeError, "int4", lambda: scale(x.astype(jnp.int4))),
        (TypeError, "is traced", lambda: jax.jit(lambda k: ffi.ffi_call("scale", x)(x, factor=k))(1.0)),
        (TypeError, "must be a number", lambda: ffi.ffi_call("scale", x)(x, factor=None)),
        (NotImplementedError, "vmap_method", lambda: jax.vmap(scale)(x)),
        (ValueError, "cannot be differentiated", lambda: jax.grad(scale)(x[0])),
    ]:
        with pytest.raises(error, match=reason):
            attempt()


LATER_PROCESS = """
import ctypes, sys, numpy as np, jiffy as jax
jax.ffi.register_ffi_target("target", jax.ffi.pycapsule(ctypes.CDLL(sys.argv[1])[sys.argv[2]]))
call = jax.ffi.ffi_call("target", jax.ShapeDtypeStruct((2,), "float32"), input_output_aliases={0: 0})
x = np.full(2, 5, "float32")
print(jax.jit(call)(x)[0], "jiffy._engine.backends.cpu.compiling" in sys.modules)
mesh, split = jax.make_mesh((2,), ("i",)), jax.P("i")
print(*jax.jit(jax.shard_map(call, mesh=mesh, in_specs=split, out_specs=split))(jax.device_put(
    np.arange(4, dtype="float32"), jax.NamedSharding(mesh, split))).tolist())
"""


def test_a_stored_program_finds_the_handler_of_its_own_process(library, tmp_path):
    settings = {"JIFFY_CACHE_DIR": str(tmp_path), "JIFFY_DISK_CACHE": "1", "JAX_ENABLE_CHECKS": "0"}
    settings |= {"JAX_NUM_CPU_DEVICES": "2"}
    for handler, printed in (("increment", "6.0 True 1.0 2.0 3.0 4.0"), ("later", "10.0 False 0.0 2.0 4.0 6.0")):
        command = [sys.executable, "-c", LATER_PROCESS, library._name, handler]
        assert subprocess.check_output(command, env=os.environ | settings, text=True).split() == printed.split()
