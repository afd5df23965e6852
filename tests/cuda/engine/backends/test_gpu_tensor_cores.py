"""Products reach cuBLASLt in their own types, with their epilogues."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from library_checks import calls_of, jobs_of, normal, reopened, stand_in
from numpy.testing import assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy._engine.backends.cuda.executable import program_and_schedule
from jiffy._engine.backends.cuda.libraries.jobs import Gemm

E4M3, E5M2 = jnp.float8_e4m3fn, jnp.float8_e5m2


def actions(function, *args):
    return program_and_schedule(jiffy.make_jaxpr(function)(*args), "f")[0].actions


def type_names(jobs):
    return [[dtype.name for dtype in job.types] for job in jobs]


@pytest.mark.parametrize("dtype, result", [("bfloat16", "bfloat16"), ("float16", "float16"), ("bfloat16", "float32")])
@pytest.mark.parametrize("spec", ["ij,jk->ik", "ji,jk->ik", "ij,kj->ik", "bji,bkj->bik", "ibj,jbk->bik"])
def test_halves_are_read_where_they_are(spec, dtype, result):
    sizes, product = {"b": 3, "i": 41, "j": 56, "k": 37}, partial(jnp.einsum, spec, preferred_element_type=result)
    args = [normal(*map(sizes.get, axes), dtype=jnp.dtype(dtype)) for axes in spec.split("->")[0].split(",")]
    jobs = jobs_of(product, *args, tolerance=2e-6 if result == "float32" else 2**-7, runs=3)
    assert type_names(jobs) == [[dtype, dtype, result]] and len(actions(product, *args)) == 1


def test_slices_at_odd_addresses():
    x = normal(70, 71, dtype=jnp.bfloat16)
    (job,) = jobs_of(lambda x: x[1:, 2:] @ x[:69, 3:].astype(jnp.bfloat16), x, tolerance=2**-7)
    assert [each.offset for each in job.matrices] == [73, 3, 0]


@pytest.mark.parametrize(
    "left, right, result, in_the_library",
    [
        ("int8", "int8", "int32", "int8 int8 int32"),
        ("int8", "int8", None, "int8 int8 int32"),
        (E4M3, E4M3, "bfloat16", "float8_e4m3fn float8_e4m3fn bfloat16"),
        (E5M2, E4M3, "float32", "float8_e5m2 float8_e4m3fn float32"),
        (E4M3, E4M3, None, "float8_e4m3fn float8_e4m3fn float32"),
        (E5M2, E5M2, "float32", "bfloat16 bfloat16 float32"),
        ("float16", E4M3, "float16", "float16 float16 float16"),
    ],
)
def test_bytes_of_any_shape(left, right, result, in_the_library):
    """Small whole numbers make every sum exact."""
    a, b = (np.round(normal(*shape) * 2).astype(t) for shape, t in (((50, 2, 35), left), ((2, 50, 21), right)))
    numbers = ((0,), (1,)), ((1,), (0,))
    product = partial(jiffy.lax.dot_general, dimension_numbers=numbers, preferred_element_type=result)
    assert type_names(jobs_of(product, a, b, tolerance=0)) == [in_the_library.split()]


def test_eight_bit_floats_on_an_older_card_go_as_bfloat16():
    a = normal(64, 64, dtype=E4M3)
    with mock.patch.object(stand_in("cublaslt"), "architecture", 80), reopened():
        jobs = jobs_of(lambda a: jnp.matmul(a, a, preferred_element_type="float32"), a)
    assert type_names(jobs) == [["bfloat16", "bfloat16", "float32"]]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_eight_bit_floats_convert_on_the_card(dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        values = np.unique(codes.astype(np.float32))
        ties = np.concatenate([values, (values[1:] + values[:-1]) / 2, [464, 480, 61440, 1e30, -np.inf, 1e-40, -0.0]])
        ties = ties.astype(np.float32)
        near = np.concatenate([ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf))])
        wanted = codes.astype(np.float32), near.astype(dtype).astype(np.float32)

    def convert(codes, near):
        return codes.astype(jnp.float32), near.astype(dtype)

    assert not calls_of(convert, codes, near, tolerance=0)
    for got, exact in zip(jiffy.jit(convert)(codes, near), wanted):
        assert_array_equal(got := np.asarray(got).astype(np.float32), exact)
        assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))


def test_float32_keeps_its_precision_unless_asked():
    x = normal(64, 64)
    assert [job.tf32 for job in jobs_of(lambda x: x @ x, x, tolerance=1e-6)] == [False]
    assert [job.tf32 for job in jobs_of(partial(jnp.matmul, precision="tensorfloat32"), x, x, tolerance=2e-3)] == [True]


EPILOGUES = {
    "bias": (lambda x, w, b: x @ w + b, ("bias",), 1),
    "relu": (lambda x, w, b: jiffy.nn.relu(x @ w), ("relu",), 1),
    "all": (lambda x, w, b: jnp.maximum(b + (x + x @ w), 0), ("addend", "bias", "relu"), 1),
    "a computed bias": (lambda x, w, b: 2 * b + x @ w, ("bias",), 2),
    "a bias for each row": (lambda x, w, b: x @ w + x[..., :1], (), 2),
    "a sum that is wanted too": (lambda x, w, b: (y := x @ w + b, jiffy.nn.relu(y)), ("bias",), 2),
    "a bias after the relu": (lambda x, w, b: jiffy.nn.relu(x @ w) + b, ("relu",), 2),
    "more work after": (lambda x, w, b: jnp.abs(x @ w + b), ("bias",), 2),
}


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-6), (jnp.bfloat16, 2**-6)])
@pytest.mark.parametrize("function, epilogue, launches", EPILOGUES.values(), ids=EPILOGUES)
def test_epilogues(function, epilogue, launches, dtype, tolerance):
    x, w, b = (normal(*shape, dtype=dtype) for shape in ((3, 20, 48), (48, 48), (48,)))
    x[0, 0, 0] = np.nan
    assert [job.epilogue for job in jobs_of(function, x, w, b, tolerance=tolerance, runs=3)] == [epilogue]
    assert len(actions(function, x, w, b)) == launches


def test_an_epilogue_in_a_loop_may_add_the_carry():
    def iterate(x, w):
        return jiffy.lax.fori_loop(0, 3, lambda _, x: x + x @ w, x)

    assert [job.epilogue for job in jobs_of(iterate, normal(200, 90), normal(90, 90) / 9, runs=3)] == [("addend",)]


def test_a_relu_that_loses_nans_is_not_used():
    x = normal(64, 64)
    x[3, 3] = np.nan
    with mock.patch.object(stand_in("cublaslt"), "relu_keeps_nan", False), reopened():
        assert [job.epilogue for job in jobs_of(lambda x, b: jiffy.nn.relu(x @ x + b), x, x[0])] == [("bias",)]


def test_a_long_batch_goes_in_pieces():
    with mock.patch.object(Gemm, "most_matrices", 4), reopened():
        (job,) = jobs_of(lambda x: x @ x + x, normal(9, 24, 24))
        assert job.calls == 3


def test_without_nvmath_cublas_gets_float32():
    def products(x):
        return x @ x + x[0], jnp.matmul(x.astype(jnp.int8), x.astype(jnp.int8))

    with reopened(is_installed=False):
        (call,) = calls_of(products, normal(64, 64, dtype=jnp.bfloat16), tolerance=2**-6)
    assert (call.primitive.name, call.params["dtype"], call.params["tf32"]) == ("gemm", np.float32, True)


def test_a_row_stride_past_32_bits_is_not_given_to_the_library():
    args = (jiffy.ShapeDtypeStruct(shape, "float32") for shape in ((2, 2**32 + 4096), (1024, 256)))
    _, call = actions(lambda x, w: x[:, :1024] @ w, *args)
    assert call.params["job"].matrices[0].strides[1:] == (1024, 1)
