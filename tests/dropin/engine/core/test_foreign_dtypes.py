"""NumPy data that arrays cannot hold as it is: it is cast where a dtype is given, and refused everywhere else."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from children import child
from jax import lax

UNSUPPORTED = [
    *(getattr(ml_dtypes, name) for name in ("complex32", "bcomplex32", "float8_e5m3fnu") if hasattr(ml_dtypes, name)),
    *([np.longdouble, np.clongdouble] if np.finfo(np.longdouble).bits > 64 else []),
    "timedelta64[s]",
]
x = np.ones(4, np.float32)

WAYS_IN = {
    "jit": jax.jit(lambda v: v + v),
    "asarray": jnp.asarray,
    "list": lambda v: jnp.array([v, v]),
    "scalar": lambda v: jnp.asarray(v[0]),
    "device_put": jax.device_put,
    "operator": lambda v: jnp.ones(4) + v,
    "lax": lambda v: lax.add(v, v),
    "frombuffer": lambda v: jnp.frombuffer(v.tobytes(), v.dtype),
    "zeros": lambda v: jnp.zeros(2, v.dtype),
    "zeros_like": jnp.zeros_like,
    "astype": lambda v: jnp.asarray(x).astype(v.dtype),
    "view": lambda v: jnp.asarray(x).view(v.dtype),
    "sum": lambda v: jnp.sum(x, dtype=v.dtype),
    "convert_element_type": lambda v: jax.jit(lambda x: lax.convert_element_type(x, v.dtype))(x),
    "bitcast": lambda v: lax.bitcast_convert_type(x, v.dtype),
    "full": lambda v: lax.full((2,), 1, v.dtype),
    "iota": lambda v: lax.iota(v.dtype, 3),
    "dot": lambda v: lax.dot(x, x, preferred_element_type=v.dtype),
    "lower": lambda v: jax.jit(lambda v: v + v).lower(jax.ShapeDtypeStruct(v.shape, v.dtype)),
    "callback": lambda v: jax.pure_callback(lambda: v, v),
}


@pytest.mark.parametrize("way_in", WAYS_IN.values(), ids=WAYS_IN)
def test_a_dtype_that_cannot_be_computed_in_is_refused(way_in):
    for dtype in UNSUPPORTED:
        with pytest.raises(TypeError):
            way_in(np.array([1, 2, 3, 4]).astype(dtype))


@pytest.mark.parametrize("source", [np.longdouble, "timedelta64[s]", "datetime64[D]", "U3", object])
def test_asarray_casts_what_numpy_can_when_given_a_dtype(source):
    data = np.arange(3).astype(source)
    assert jnp.asarray(data, dtype="float32").tolist() == [0, 1, 2]
    assert jnp.array([data, data], dtype="int8").tolist() == [[0, 1, 2]] * 2
    assert jnp.float32(data[2]) == 2


def test_objects_are_cast_only_if_they_are_numbers():
    assert jnp.asarray(Fraction(1, 2), dtype="float32") == 0.5
    with pytest.raises(TypeError):
        jnp.asarray(object(), dtype="float32")


def test_array_of_a_masked_array():
    for data in (np.ma.array([1, 2]), np.ma.array([1, 2], mask=[False, False])):
        assert jnp.array(data).tolist() == jnp.array([data])[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    "use",
    [
        jnp.array,
        jnp.asarray,
        jnp.sin,
        jnp.sum,
        jax.device_put,
        jax.jit(jnp.sin),
        lambda m: jnp.array([m]),
        lambda m: jnp.array(list(m)),
        lambda m: jnp.array(m, dtype="float32"),
        lambda m: jnp.astype(m, "float32"),
        lambda m: jnp.ones(2) + m,
        lambda m: jnp.ones(2).at[:].set(m),
        lambda m: jax.pure_callback(lambda: m, jnp.arange(2)),
    ],
)
def test_a_mask_is_never_dropped(use):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="mask"):
        use(np.ma.array([1, 2], mask=[False, True]))


def test_star_import_with_the_oldest_ml_dtypes():
    child(
        """
        from jax.numpy import *
        assert bfloat16(1) == 1 and not hasattr(jnp, "int1") and "int1" not in dir(jnp)
        """,
        first="import ml_dtypes\nfor name in ('int1', 'uint1'): vars(ml_dtypes).pop(name, None)",
    )
