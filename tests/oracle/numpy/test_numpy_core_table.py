"""One row or more for each function in the core of `jiffy.numpy`.

Values come from NumPy, result types from JAX and derivatives from differences. Eager values are checked in every dtype
of a row. The other checks take one dtype, chosen by the row's name, unless JIFFY_TEST_SWEEP=1.
"""

import functools
import os
import warnings
import zlib
from typing import NamedTuple

import jax
import ml_dtypes
import numpy as np
import pytest
from numpy_parts import EXTRAS

import jiffy
import jiffy.numpy as jnp

SWEEP = os.environ.get("JIFFY_TEST_SWEEP") == "1"
DTYPES = {
    "b": [np.bool_],
    "i": [np.int8, np.int32],
    "u": [np.uint8, np.uint32],
    "f": [np.float32, np.float16, ml_dtypes.bfloat16],
    "c": [np.complex64],
}
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
ALL, NUMBERS, REALS, BITS = "biufc", "iufc", "iuf", "biu"


class Random(NamedTuple):
    """Stands for a random array in a row's arguments. It has the row's dtype, unless it names its own."""

    shape: tuple
    low: float = -4
    high: float = 4
    dtype: object = None
    nans: bool = False

    def sample(self, rng, dtype):
        dtype = np.dtype(self.dtype or dtype)
        if dtype.kind == "b":
            return np.asarray(rng.random(self.shape) < 0.6)
        if dtype.kind in "iu":
            low = max(np.ceil(self.low), 0) if dtype.kind == "u" else np.ceil(self.low)
            return np.asarray(rng.integers(low, np.floor(self.high), self.shape, endpoint=True), dtype)
        values = np.asarray(rng.uniform(self.low, self.high, self.shape))
        if dtype.kind == "c":
            values = values + 1j * rng.uniform(-1, 1, self.shape)
        return np.where(self.nans & (rng.random(self.shape) < 0.25), np.nan, values).astype(dtype)


def A(*shape, **options):
    return Random(shape, **options)


def positive(*shape):
    return Random(shape, 1, 4)


def mask(*shape):
    return Random(shape, dtype=bool)


def ints(low, high, *shape):
    return Random(shape, low, high, np.int32)


class Row:
    """A call of the function `name`, or of `via(namespace, ...)`. `expect` stands in where NumPy has no such call."""

    def __init__(self, name, *args, kinds=ALL, via=None, expect=None, smooth=True, in_jax=True, **kwargs):
        self.name, self.kinds, self.via, self.expect, self.smooth, self.in_jax = (
            name,
            kinds,
            via,
            expect,
            smooth,
            in_jax,
        )
        self.leaves, self.structure = jax.tree.flatten((args, kwargs), is_leaf=lambda x: isinstance(x, Random))
        self.random = [leaf for leaf in self.leaves if isinstance(leaf, Random)]
        self.seed = zlib.crc32(f"{name}{[leaf.shape for leaf in self.random]}{sorted(kwargs)}".encode())

    def call(self, namespace, *arrays):
        remaining = iter(arrays)
        args, kwargs = self.structure.unflatten([next(remaining) if isinstance(x, Random) else x for x in self.leaves])
        if namespace is np and self.expect:
            return self.expect(*args, **kwargs)
        return (functools.partial(self.via, namespace) if self.via else getattr(namespace, self.name))(*args, **kwargs)

    def ours(self, *arrays):
        return self.call(jnp, *arrays)

    def dtypes(self, every=SWEEP):
        dtypes = [dtype for kind in self.kinds for dtype in DTYPES[kind]] if self.random else [None]
        return dtypes if every else [dtypes[self.seed % len(dtypes)]]

    def sample(self, dtype, seed=0):
        rng = np.random.default_rng([self.seed, seed])
        return [leaf.sample(rng, dtype) for leaf in self.random]


ROWS = []


def rows(names, *args, **options):
    ROWS.extend(Row(name, *args, **options) for name in names.split())


def method(name, *path):
    """Rows for `namespace.name.method(...)`."""
    return lambda xp, *args, **kwargs: functools.reduce(getattr, (name, *path), xp)(*args, **kwargs)


rows(
    "abs absolute positive conj conjugate real imag square isnan isinf isfinite iscomplex isreal",
    A(2, 5),
    kinds=NUMBERS,
)
rows("logical_not copy array asarray zeros_like ones_like nan_to_num angle", A(2, 5, nans=True), smooth=False)
rows("negative sign rint round around", A(7), kinds=NUMBERS)
rows(
    "floor ceil trunc fabs signbit isposinf isneginf modf frexp cbrt deg2rad radians rad2deg degrees", A(7), kinds=REALS
)
rows("sin cos arctan atan sinh cosh tanh arcsinh asinh exp exp2 expm1 sinc", A(3, 3), kinds="fc")
rows("sin exp sqrt log2", positive(0, 3), kinds="if")
rows("tan arcsin asin arccos acos arctanh atanh sinc", A(9, low=-0.9, high=0.9), kinds="fc")
rows("sqrt log log2 log10 log1p arccosh acosh", positive(9), kinds=NUMBERS)
rows("reciprocal", positive(9), kinds=NUMBERS, expect=lambda x: 1 / x)
rows("spacing", A(5), kinds="f", smooth=False, via=lambda xp, x: xp.spacing(x.astype("float32")))
rows("nextafter", A(5), A(5), kinds="f", smooth=False)
rows("invert bitwise_not bitwise_invert", A(6), kinds=BITS)
rows("bitwise_count", A(6), kinds="iu")
rows("angle", A(5), deg=True, kinds="c")
rows("round", A(9, dtype=np.float32), 2, kinds="f")
rows("round", A(9, low=-99, high=99), -1, kinds=REALS, in_jax=False)
rows("nan_to_num", A(9, nans=True), nan=7.0, kinds="fc", smooth=False)
rows("astype", positive(2, 2), "int16", kinds=REALS)
rows("astype", A(2, 2), "complex64", smooth=False)
rows("add multiply maximum minimum equal not_equal less less_equal greater greater_equal", A(3, 1), A(4))
rows("logical_and logical_or logical_xor isclose allclose array_equal array_equiv", A(2, 3), A(3))
rows("subtract", A(2, 3), A(), kinds=NUMBERS)
rows("add multiply subtract less maximum divide true_divide", A(0, 3), 2, kinds=NUMBERS)
rows("add multiply subtract greater minimum divide", 2.5, positive(3), kinds=NUMBERS)
rows("fmax fmin maximum minimum", A(12, nans=True), A(12, nans=True), kinds=REALS, smooth=False)
rows("array_equal isclose allclose", np.array([1, np.nan]), np.array([1, np.nan]), equal_nan=True)
rows("array_equal isclose allclose", np.array([1, np.nan]), np.array([1, np.nan]))
rows("isclose", A(20), A(20), rtol=0.3, atol=0.7, kinds="ifc")
rows("power pow float_power", positive(2, 3), A(3, low=0, high=3), kinds=NUMBERS)
rows("power", A(5), 3, kinds=NUMBERS)
rows("power", positive(5), ints(-3, 3, 5), kinds="fc")
rows("power", 2, A(5, low=0), kinds=NUMBERS)
rows("floor_divide mod remainder fmod divmod", A(9, low=-50, high=50), positive(9), kinds=REALS)
rows("floor_divide mod fmod", A(9, low=-50, high=50), -3, kinds="if")
rows("arctan2 atan2 hypot copysign logaddexp", A(2, 4), A(4), kinds=REALS)
rows("logaddexp2", A(2, 4), A(4), kinds=REALS, in_jax=False)  # JAX drops the weak type here, but not in logaddexp.
rows("heaviside", A(2, 4), A(1, 4), kinds=REALS)
rows("ldexp", A(2, 4), ints(-5, 5, 4), kinds="f")
rows("gcd lcm", A(2, 6, low=-11, high=11), A(6, low=-11, high=11), kinds="iu")
rows("bitwise_and bitwise_or bitwise_xor", A(2, 4), A(4), kinds=BITS)
rows("left_shift bitwise_left_shift right_shift bitwise_right_shift", A(2, 4), positive(4), kinds="iu")
rows("where", mask(3, 1), A(4), A(3, 4))
rows("where", A(4), 1, 0.5)
rows("clip", A(3, 4), 1, A(4, low=2), kinds=REALS)
rows("clip", A(3, 4), max=1, kinds=REALS)

rows("zeros ones", (2, 3))
rows("zeros ones", 0, "int8")
rows("empty", (2, 3), expect=np.zeros)
rows("empty_like", A(2, 3), expect=np.zeros_like)
rows("full", (2, 3), 1.5)
rows("full", (2, 3), A(3))
rows("full_like", A(2, 3), 1, shape=(4,))
rows("array asarray", [[A(), A()], (A(), True)])
rows("array", [A(3), A(3)], ndmin=4)
rows("array", [[1, 2], [3, 4.5]])
rows("arange", 5)
rows("arange", 3, 20, 4)
rows("arange", 9, -2, -3, "int8")
rows("arange", 0.5, 2, 0.1)
rows("arange", 4, 1)
rows("linspace logspace", -1, 2, 7)
rows("linspace", 0, 10, 4, endpoint=False, retstep=True)
rows("linspace", -7, 7, 6, dtype="int32")
rows("linspace", A(2), A(), 5, axis=1, retstep=True, kinds="fc")
rows("linspace logspace geomspace", positive(), positive(), 1, kinds="f")
rows("logspace", A(2), A(2), 4, base=2.0, endpoint=False, kinds="f")
rows("geomspace", 1, 1000, 4)
rows("geomspace", A(2, high=-1), A(high=-1), 5, axis=-1, kinds="f")
rows("eye tri", 3, 4, -1)
rows("eye tri identity", 3, dtype="bool")
rows("eye", 3, k=ints(-2, 2), kinds="i")
rows("tril triu", A(2, 3, 4), 1)
rows("diag diagflat", A(3), -2)
rows("diag diagonal trace", A(3, 5), 1)
rows("diagonal trace", A(4, 2, 3), -1, 2, 0)
rows("diagonal trace", A(2, 2), 5)
rows("trace", A(3, 3), ints(-2, 2))
rows("meshgrid", A(2), A(3), A(4))
rows("meshgrid", A(2), A(3), sparse=True, indexing="ij")
rows("fromfunction", lambda i, j: i * 10 + j, (2, 3))
rows("frombuffer", b"\x01\x02\x03\x04", "uint8", 2, 1)
rows("fromstring", "1 2 3", sep=" ")
rows("fromiter", range(4), "int16", in_jax=False)
rows("from_dlpack", np.arange(3, dtype=np.int16), in_jax=False)

rows("reshape", A(2, 6), (3, -1))
rows("reshape", A(2, 6), (3, 4), order="F")
rows("ravel transpose matrix_transpose flip fliplr flipud squeeze", A(2, 1, 3))
rows("ravel", A(2, 3), "F")
rows("transpose", A(2, 3, 4), (1, -1, 0))
rows("permute_dims", A(2, 3, 4), (1, 2, 0))
rows("swapaxes moveaxis rollaxis", A(2, 3, 4), -1, 0)
rows("rollaxis", A(2, 3, 4), 0, 3)
rows("moveaxis", A(2, 3, 4), (0, 1), (-1, 0))
rows("squeeze expand_dims flip", A(1, 3, 1), (0, -1))
rows("atleast_1d atleast_2d atleast_3d", A(), A(2), A(2, 3))
rows("broadcast_to", A(3, 1), (2, 3, 4))
rows("broadcast_arrays", A(3, 1), A(4), A())
rows("roll", A(3, 4), -5)
rows("roll", A(3, 4), (1, -1), (1, 0))
rows("roll", A(3, 4), (1, 2), 1)
rows("roll", A(3, 4), ints(-9, 9), (0, 1))
rows("concatenate concat", [A(2, 3), A(2, 0), A(2, 1)], axis=-1)
rows("concatenate", [A(2, 3), A()], axis=None)
rows("concatenate stack", A(2, 3, 4), 1)
rows("stack", [A(2, 3), A(2, 3)], axis=-1)
rows("stack concatenate hstack vstack", (A(3), A(3)), dtype="float32", kinds=REALS, smooth=False)
rows("vstack hstack dstack column_stack", [A(3), A(3)])
rows("vstack hstack dstack column_stack", [A(2, 3), A(2, 3)])
rows("unstack", A(2, 3), axis=1)
rows("split vsplit hsplit dsplit", A(4, 2, 6), 2)
rows("split", A(2, 6), [1, -2, 9], axis=1, in_jax=False)
rows("split", A(6), np.array([1, 4]))
rows("split", A(6), [4, 2], in_jax=False)
rows("array_split", A(7, 2), 3)
rows("tile", A(2, 3), (2, 1, 2))
rows("tile repeat", A(2, 3), 0)
rows("repeat", A(2, 3), 2, axis=0)
rows("repeat", A(2, 3), np.array([2, 0, 3]), axis=1)
rows("repeat", A(3), ints(2, 4, 3), total_repeat_length=6, expect=lambda a, n, **_: np.repeat(a, n)[:6])
rows("take", A(3, 4), ints(-4, 3, 2, 2), axis=1)
rows("take", A(3, 4), ints(-12, 11))
rows("take", A(3, 4), ints(-9, 9, 5), 0, mode="wrap")
rows("take", A(3, 4), ints(-9, 9, 5), 0, mode="clip")
rows("take_along_axis", A(3, 4), ints(-4, 3, 3, 2), 1)
rows("take_along_axis", A(3, 1, 4, 2), ints(0, 3, 1, 5, 3, 2), 2)

REDUCTIONS = "sum prod max amax min amin mean var std all any count_nonzero"
rows(f"{REDUCTIONS} argmax argmin cumsum average", A(2, 3))
rows(REDUCTIONS, A(2, 3, 2), axis=(2, 0), keepdims=True)
rows("sum prod max all", A(2, 3), axis=())
rows("sum prod all any count_nonzero cumsum cumprod", A(0, 3), axis=0)
rows("argmax argmin", A(3, 4, nans=True), axis=-1, keepdims=True)
rows("max min", A(3, 4, nans=True), axis=0, kinds="f", smooth=False)
rows("ptp", A(3, 4), 1, kinds=REALS)
rows("sum prod max min", A(3, 4), axis=1, initial=2, where=mask(4), kinds=NUMBERS)
rows("mean var std all any", A(2, 16), axis=1, where=mask(2, 16), kinds=NUMBERS)
rows("sum prod mean cumsum", A(2, 2), dtype="float32", kinds=REALS, smooth=False)
rows("var std", A(3, 4), 0, ddof=1)
rows("var", A(3, 4), 0, correction=ints(0, 2), kinds="f", in_jax=False)
rows("var nanvar", A(3, 4), 0, mean=A(1, 4), kinds="f")
rows("average", A(3, 4), 1, positive(4), returned=True, kinds=REALS)
rows("average", A(3, 2, 4), (2, 0), positive(4, 3), keepdims=True, kinds="f", in_jax=False)
rows("cumsum cumprod", A(3, 3, low=0, high=3), axis=1)
rows("cumulative_sum cumulative_prod", A(2, 3), axis=1, include_initial=True)
NAN_REDUCTIONS = "nansum nanprod nanmax nanmin nanmean nanvar nanstd nanargmax nanargmin nancumsum nancumprod"
rows(NAN_REDUCTIONS, A(2, 8, low=-1.9, high=1.9, nans=True), axis=1, kinds=REALS)
rows("nansum nanmean nanvar nanmax", A(3, 4, nans=True), keepdims=True, kinds="fc")

rows("dot matmul inner vdot vecdot outer kron", A(3), A(3))
rows("dot matmul", A(2, 3), A(3, 4))
rows("dot matmul", A(2, 0), A(0, 4))
rows("dot matmul", A(5, 2, 3), A(3))
rows("dot matmul", A(3), A(5, 3, 2))
rows("dot inner", A(), A(2, 2))
rows("matmul", A(5, 1, 2, 3), A(4, 3, 2))
rows("matmul", A(2, 1, 4, 2, 3), A(1, 1, 4, 3, 1))
rows("matvec", A(2, 1, 4, 3), A(5, 3), kinds=NUMBERS)
rows("vecmat", A(2, 3), A(2, 3, 4), kinds=NUMBERS)
rows("vecdot", A(3, 2), A(3, 1), axis=0)
rows("inner kron outer", A(2, 3), A(2, 1, 3), kinds=NUMBERS)
rows("tensordot", A(2, 3, 4), A(3, 4, 2))
rows("tensordot", A(2, 3, 4), A(4, 2), ([2, 0], [0, -1]))
rows("cross", A(4, 3), A(3), kinds="ifc")
rows("cross", A(2, 4), A(3, 4), axis=0, kinds="if")
rows("cross", A(3), A(2), kinds="if")
rows("cross", A(2), A(2), kinds="if")
for subscripts, *shapes in [
    ("ij,jk", (2, 3), (3, 4)),
    ("ij,jk->ki", (2, 3), (3, 4)),
    ("ii", (3, 3)),
    ("iji->ji", (3, 2, 3)),
    ("ba", (2, 3)),
    ("ij,kl->", (2, 3), (2, 2)),
    ("bqhd, bkhd -> bhqk", (2, 3, 2, 4), (2, 5, 2, 4)),
    ("...ij,...j->...i", (2, 1, 3, 4), (5, 4)),
    ("i...,i", (3, 2, 2), (3,)),
    ("ij,ij->ij", (1, 3), (2, 1)),
    (",i->i", (), (3,)),
    ("ij,jk,kl,l->i", (2, 3), (3, 2), (2, 3), (3,)),
    ("...i,...i,...i", (2, 3), (3,), (1, 3)),
]:
    rows("einsum", subscripts, *[A(*shape, low=-1.9, high=1.9) for shape in shapes], kinds="ifc")
rows("einsum", A(2, 3), [0, 1], A(3, 2), [1, 2], [2, 0], kinds="f")
rows(
    "einsum", "i,ij,j", A(2), A(2, 3), A(3), optimize=[(1, 2), (0, 1)], kinds="f", expect=lambda *a, **_: np.einsum(*a)
)

for ufunc_names, ufunc_kinds in [
    ("add multiply maximum minimum subtract", "if"),
    ("bitwise_and bitwise_or bitwise_xor", "bi"),
    ("logical_and logical_or logical_xor", "b"),
    ("logaddexp logaddexp2", "f"),
]:
    for each in ufunc_names.split():
        small = A(3, 4, low=-2, high=2)
        rows(each, small, 1, via=method(each, "reduce"), kinds=ufunc_kinds)
        rows(
            each,
            small,
            keepdims=True,
            initial=1,
            where=mask(3, 4),
            via=method(each, "reduce"),
            kinds=ufunc_kinds,
            in_jax="exp" not in each,
        )
        rows(each, small, -1, via=method(each, "accumulate"), kinds=ufunc_kinds)
        rows(each, A(2), A(1, 3), via=method(each, "outer"), kinds=ufunc_kinds)
for each in ("add", "maximum"):
    rows(
        each,
        A(6, 2),
        np.array([0, 3, 1, 5]),
        via=method(each, "reduceat"),
        kinds="f",
        smooth=False,
        in_jax=False,
    )


def applied_at(ufunc):
    def expect(x, *args, inplace):
        x = x.copy()
        ufunc.at(x, *args)
        return x

    return expect


for each, *others in [("add", A(4)), ("minimum", A(4)), ("logaddexp", A(4)), ("negative",)]:
    expected = applied_at(getattr(np, each))
    options = {
        "via": method(each, "at"),
        "expect": expected,
        "kinds": "f",
        "smooth": bool(others),
        "in_jax": False,
    }
    rows(each, A(3), ints(0, 2, 4), *others, inplace=False, **options)
rows(
    "frompyfunc",
    A(2, 3),
    kinds="f",
    via=lambda xp, x: xp.frompyfunc(lambda a, b: a * b + 1, 2, 1).accumulate(x, 1),
    expect=lambda x: np.frompyfunc(lambda a, b: a * b + 1, 2, 1).accumulate(x, 1, object).astype(float),
)

# These give no arrays. test_numpy_core_edges.py covers them.
NOT_IN_THE_TABLE = set(
    "array_repr array_str broadcast_shapes can_cast einsum_path finfo fromfile get_printoptions iinfo iscomplexobj "
    "isdtype isrealobj isscalar issubdtype iterable ndim printoptions promote_types result_type set_printoptions "
    "minmax shape size".split()
)

each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


def leaves(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def widen(x):
    x = np.asarray(x)
    return x.astype(np.float64 if jnp.issubdtype(x.dtype, np.floating) else complex if x.dtype.kind == "c" else x.dtype)


def assert_agree(got, want, dtype):
    assert len(leaves(got)) == len(leaves(want))
    for ours, theirs in zip(leaves(got), leaves(want)):
        ours, theirs = widen(ours), widen(theirs)
        assert ours.shape == theirs.shape
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs.astype(ours.dtype), err_msg=str(dtype))
        else:
            tolerance = TOLERANCES.get(np.dtype(dtype).name, 4e-6)
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale, err_msg=str(dtype))


def numpy_result(row, arrays):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        result = row.call(np, *map(widen, arrays))
        if any(np.asarray(each).dtype == np.float16 for each in leaves(result)):  # NumPy's float for narrow integers.
            return row.call(np, *[x.astype(float) for x in arrays])
        return result


def test_every_function_has_a_row():
    functions = {
        name for name in jnp.__all__ if name not in (*EXTRAS, "fft", "linalg") and callable(getattr(jnp, name))
    }
    functions = {name for name in functions if not isinstance(getattr(jnp, name), type)}
    assert functions == {row.name for row in ROWS} | NOT_IN_THE_TABLE


@each_row
def test_eager_values_are_numpys(row):
    for dtype in row.dtypes(every=True):
        arrays = row.sample(dtype)
        assert_agree(row.ours(*map(jnp.asarray, arrays)), numpy_result(row, arrays), dtype)


def abstract(library, row, arrays, weak):
    stand_ins = [library.ShapeDtypeStruct(x.shape, x.dtype, weak_type=weak and x.dtype != bool) for x in arrays]
    result = leaves(library.eval_shape(functools.partial(row.call, library.numpy), *stand_ins))
    return [(x.shape, x.dtype, x.weak_type and x.dtype != bool) for x in result]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("row", [row for row in ROWS if row.in_jax], ids=lambda row: row.name)
def test_result_types_are_jaxs(row):
    for dtype in row.dtypes():
        arrays = row.sample(dtype)
        for weak in (False, True) if dtype in (np.int32, np.float32) else (False,):
            try:
                theirs = abstract(jax, row, arrays, weak)
            except TypeError:
                assert dtype is np.bool_  # JAX refuses booleans in a few places where NumPy takes them.
                continue
            assert abstract(jiffy, row, arrays, weak) == theirs, (dtype, weak)


@each_row
def test_compiled_agrees_with_eager(row):
    for dtype in row.dtypes():
        arrays = row.sample(dtype)
        compiled, eager = jiffy.jit(row.ours)(*arrays), row.ours(*map(jnp.asarray, arrays))
        assert [x.dtype for x in leaves(compiled)] == [x.dtype for x in leaves(eager)]
        assert_agree(compiled, eager, dtype)


@pytest.mark.parametrize("row", [row for row in ROWS if row.random], ids=lambda row: row.name)
def test_vmap_agrees_with_a_loop(row):
    for dtype in row.dtypes():
        samples = [row.sample(dtype, seed) for seed in range(3)]
        looped = [np.stack(each) for each in zip(*[leaves(row.ours(*map(jnp.asarray, sample))) for sample in samples])]
        assert_agree(jiffy.vmap(row.ours, -1)(*[jnp.stack(each, -1) for each in zip(*samples)]), looped, dtype)


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.smooth and row.random and "f" in row.kinds], ids=lambda row: row.name
)
def test_gradient_agrees_with_differences(row):
    arrays = row.sample(np.float64)
    varied = [n for n, x in enumerate(arrays) if x.dtype == np.float64]
    rng = np.random.default_rng(0)
    directions = {n: rng.normal(size=arrays[n].shape) for n in varied}

    def along(step):
        moved = [x + step * directions[n] if n in varied else jnp.asarray(x) for n, x in enumerate(arrays)]
        outputs = [x for x in leaves(row.ours(*moved)) if x.dtype == np.float64]
        return sum(((x * np.cos(np.arange(x.size)).reshape(x.shape)).sum() for x in outputs), jnp.zeros(()))

    with jiffy.enable_x64(True):
        difference = (along(jnp.asarray(1e-6)) - along(jnp.asarray(-1e-6))) / 2e-6
        np.testing.assert_allclose(jiffy.grad(along)(0.0), difference, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("row", [row for row in ROWS if "f" in row.kinds and row.in_jax], ids=lambda row: row.name)
def test_strict_promotion_refuses_only_what_jax_refuses(row):
    arrays = row.sample(np.float32)

    def is_refused(library):
        with library.numpy_dtype_promotion("strict"), library.numpy_rank_promotion("raise"):
            try:
                abstract(library, row, arrays, False)
            except ValueError:
                return True
        return False

    assert not is_refused(jiffy) or is_refused(jax)
