"""Memory that crosses between arrays and other libraries: nobody can write to it, and it lasts while anyone looks."""

import contextlib
import copy
import ctypes
import gc
import hashlib
import io
import operator
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import child
from jax.experimental import io_callback
from numpy.testing import assert_array_equal

DTYPES = "bool int8 uint16 int32 float16 float32 complex64 bfloat16 float8_e4m3fn float8_e5m2 int4".split()
SHAPES = [(), (0,), (2, 3)]


def sample(shape, dtype):
    return jnp.asarray(np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape), dtype)


class Foreign:
    """Another library's array, as far as DLPack can tell."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


class Unversioned:
    """The same, for a library from before version 1.0."""

    def __init__(self, x):
        self.x, self.__dlpack_device__ = x, x.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.x.__dlpack__()


def out_of_band(x):
    buffers = []
    pickle.dumps(x, 5, buffer_callback=buffers.append)
    return np.frombuffer(buffers[0], x.dtype)


def given_to_a_callback(x):
    seen = []
    jax.debug.callback(lambda v: seen.append(np.asarray(v)), x)
    return seen[0]


EXPORTS = {
    "asarray": np.asarray,
    "__array__": lambda x: x.__array__(),
    "array without a copy": lambda x: np.array(x, copy=False),
    "device_get": jax.device_get,
    "memoryview": memoryview,
    "frombuffer": lambda x: np.frombuffer(x, x.dtype),
    "ndarray": lambda x: np.ndarray(x.shape, x.dtype, buffer=x),
    "dlpack": np.from_dlpack,
    "unversioned dlpack": lambda x: np.from_dlpack(Unversioned(x)),
    "pickle buffer": out_of_band,
    "reduce": lambda x: x.__reduce__()[1][1],
    "callback operand": given_to_a_callback,
    "shard": lambda x: np.asarray(x.addressable_shards[0].data),
}


def scribble(thing):
    """Write to it, and to everything that it is a view of, wherever that is allowed."""
    if isinstance(thing, tuple):
        for each in thing:
            scribble(each)
    elif isinstance(thing, memoryview):
        scribble(thing.obj)
        assert thing.readonly
    elif isinstance(thing, np.ndarray):
        scribble(thing.base)
        with contextlib.suppress(ValueError):
            thing.flags.writeable = True
            thing[...] = 7
    elif hasattr(thing, "__array_struct__"):
        assert not np.asarray(thing).flags.writeable


bump = jax.jit(lambda x: x.at[:3].add(1), donate_argnums=0)


@pytest.mark.parametrize("size", [4, 1 << 17])
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_no_export_can_be_written_through(export, size):
    for x in (jnp.ones(size), jax.jit(jnp.abs)(jnp.ones(size))):
        scribble(export(x))
        assert (x == 1).all()


@pytest.mark.parametrize("size", [4, 1 << 17])
@pytest.mark.parametrize("end", [bump, lambda x: x.delete()], ids=["donated", "deleted"])
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_export_outlasts_its_array(export, end, size):
    x = jax.jit(jnp.abs)(jnp.ones(size))
    exported = export(x)
    end(x)
    others = [jax.jit(jnp.negative)(jnp.full(size, 5.0)) for _ in range(20)]
    assert (np.asarray(exported) == 1).all() and others


@pytest.mark.parametrize("export", [memoryview, np.asarray, np.from_dlpack, hashlib.md5])
def test_memory_is_freed_with_its_last_export(export):
    x = jnp.arange(5.0) + 1
    memory, exported = weakref.ref(x._value), export(x)
    del x, exported
    gc.collect()
    assert memory() is None


def test_writing_to_a_dlpack_export_leaves_other_arrays_alone():
    child("""
        exported = np.from_dlpack(jnp.zeros(()))
        if exported.flags.writeable:
            exported[...] = 7
        assert jnp.zeros(3).tolist() == [0, 0, 0]
    """)


def test_dlpack_shares_only_what_it_can_mark_read_only():
    x = jnp.arange(4.0)
    assert np.from_dlpack(Unversioned(x)).ctypes.data != x.unsafe_buffer_pointer()
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert np.from_dlpack(x).ctypes.data == x.unsafe_buffer_pointer()
        assert np.from_dlpack(x, copy=True).ctypes.data != x.unsafe_buffer_pointer()


def test_a_writable_buffer_is_refused():
    x = jnp.zeros(2)
    with pytest.raises(TypeError):
        io.BytesIO(b"12345678").readinto(x)
    with pytest.raises(TypeError):
        (ctypes.c_float * 2).from_buffer(x)
    assert x.tolist() == [0, 0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_readers_of_bytes_see_the_memory(shape, dtype):
    x, file = sample(shape, dtype), io.BytesIO()
    file.write(x)
    memory = np.array(x).tobytes()
    assert bytes(x) == file.getvalue() == x.tobytes() == memory and len(memory) == x.nbytes
    assert hashlib.md5(x).digest() == hashlib.md5(memory).digest()
    if x.dtype.type.__module__ == "numpy":
        assert memoryview(x).shape == shape and memoryview(x).tobytes() == memory
        assert_array_equal(np.frombuffer(x, dtype), x.ravel())
        assert not shape or bytearray(x) == memory
    else:
        with pytest.raises(BufferError, match=dtype):
            memoryview(x)


def test_bytes_of_an_integer_array_are_its_memory():
    x = jnp.array([1, 2, 3], "int32")
    assert bytes(x) == x.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_numpy_gets_a_read_only_view_of_every_dtype(shape, dtype):
    for x in (sample(shape, dtype), pickle.loads(pickle.dumps(sample(shape, dtype)))):
        view = np.asarray(x)
        assert (view.shape, view.dtype, view.flags.writeable) == (shape, x.dtype, False)
        assert not x.size or view.ctypes.data == x.unsafe_buffer_pointer()
        assert np.array(x).flags.writeable and view.tolist() == x.tolist()
        with pytest.raises(ValueError):
            view.flags.writeable = True


def test_float0_and_64_bit_arrays_reach_numpy():
    nothing = jax.jit(jax.grad(lambda n: 1.0, allow_int=True))(jnp.arange(3))
    assert np.asarray(nothing).dtype == jax.float0 and np.asarray(nothing).shape == (3,)
    with jax.enable_x64():
        for dtype in (np.int64, np.uint64, np.float64, np.complex128):
            assert np.asarray(jnp.ones(2, dtype)).dtype.type is dtype


@pytest.mark.parametrize("read", [bytes, memoryview, hashlib.md5, np.asarray, np.from_dlpack])
def test_what_has_no_numbers_says_so(read):
    gone = jnp.arange(3)
    gone.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        read(gone)
    with pytest.raises(TypeError, match="key_data"):
        read(jax.random.key(0))
    with pytest.raises((TypeError, AttributeError)):
        jax.jit(read)(jnp.arange(3))


def test_elements_cannot_be_deleted():
    x = jnp.arange(3)
    for index in (0, slice(None), slice(1, 3), slice(2**40, 0), slice(2**20, 284)):
        with pytest.raises(TypeError, match="immutable"):
            del x[index]
    with pytest.raises(TypeError, match="immutable"):
        operator.delitem(x, slice(0, 2))


def through_pickle_buffers(source):
    buffers = []
    stream = pickle.dumps(jnp.asarray(source), 5, buffer_callback=buffers.append)
    return pickle.loads(stream, buffers=[source])


IMPORTS = {
    "asarray": jnp.asarray,
    "device_put": jax.device_put,
    "from_dlpack": jnp.from_dlpack,
    "dlpack.from_dlpack": jax.dlpack.from_dlpack,
    "frombuffer": lambda source: jnp.frombuffer(source, "float32"),
    "memoryview": lambda source: jnp.asarray(memoryview(source)),
    "pickle buffer": through_pickle_buffers,
    "jitted identity": jax.jit(lambda x: x),
    "reshape": lambda source: jnp.reshape(source, -1),
    "pure_callback": lambda source: jax.pure_callback(lambda: source, source),
    "compiled io_callback": lambda source: jax.jit(lambda: io_callback(lambda: source, source))(),
    "make_array_from_callback": lambda source: jax.make_array_from_callback(
        source.shape, jnp.ones(1).sharding, lambda index: source[index]
    ),
}


@pytest.mark.parametrize("bring_in", IMPORTS.values(), ids=IMPORTS)
def test_an_import_does_not_follow_its_source(bring_in):
    source = np.ones(64, np.float32)
    x = bring_in(source)
    source[:] = 7
    assert (x == 1).all()


@pytest.mark.parametrize("from_dlpack", [jnp.from_dlpack, jax.dlpack.from_dlpack])
def test_from_dlpack_shares_when_asked_and_never_writes(from_dlpack):
    source = np.ones(1 << 17, np.float32)
    x = from_dlpack(source, copy=False)
    assert x.unsafe_buffer_pointer() == source.ctypes.data
    assert bump(x)[0] == 2 and (source == 1).all()
    for needs_a_copy in (source[::2], np.ones(3), np.ones((2, 3), "float32").T):
        with pytest.raises(ValueError, match="copy=False"):
            from_dlpack(needs_a_copy, copy=False)


@pytest.mark.parametrize("library", [Foreign, Unversioned])
@pytest.mark.parametrize("dtype", [*DTYPES[:-1], "float8_e8m0fnu", "float8_e4m3b11fnuz"])
def test_dtypes_go_through_dlpack(dtype, library):
    x = sample((2, 3), dtype)
    assert jax.dlpack.is_supported_dtype(getattr(jnp, dtype))
    for back in (jnp.from_dlpack(library(x)), jnp.from_dlpack(library(x), copy=False)):
        assert back.dtype == x.dtype and back.tolist() == x.tolist()


def test_dtypes_narrower_than_a_byte_do_not_go_through_dlpack():
    assert not jax.dlpack.is_supported_dtype(jnp.int4)
    with pytest.raises(BufferError):
        jnp.ones(2, "int4").__dlpack__()


@pytest.mark.parametrize("derive", [jax.device_put, copy.copy, jax.dlpack.from_dlpack])
def test_donating_a_transferred_array_keeps_the_original(derive):
    x = jnp.zeros(4)
    bump(derive(x))
    assert x.tolist() == [0, 0, 0, 0]


def test_exports_load_no_compiler():
    child("""
        import sys
        assert bytes(memoryview(jnp.arange(2, dtype="uint8"))) == b"\\0\\1"
        assert not {"llvmlite", "ml_dtypes"} & sys.modules.keys()
    """)
