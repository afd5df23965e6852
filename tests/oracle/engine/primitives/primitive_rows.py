"""One or more rows for every primitive. A row's function takes the package (jiffy or JAX) and then arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import jiffy
from jiffy._engine.core.avals import ShapedArray
from jiffy._engine.core.tracing import builtin_primitives
from jiffy._engine.primitives.across_devices.replication import one_copy_p
from jiffy._engine.primitives.products.attention import Attention
from jiffy.experimental import sparse
from jiffy.nn._attention_rules import attention

ALL, NUMBERS, REALS, INEXACT = "biufc", "iufc", "iuf", "fc"
V, M, T = (7,), (3, 5), (2, 3, 4)


class Fixed(NamedTuple):
    """An argument that keeps its own dtype: integers in low..high, or booleans."""

    shape: tuple
    low: int
    high: int
    dtype: str = "int32"


class Row(NamedTuple):
    primitive: str
    function: Callable
    arguments: tuple
    kinds: str = "f"
    domain: tuple = (-2.0, 2.0)
    in_jax: bool = True  # False where JAX has no such operation, or is free to give another answer.
    order: int = 2  # Of the derivatives that are checked.
    narrow: bool = True  # Whether float16 and bfloat16 are accepted.
    inner: Callable | None = None  # A function of arrays in which the primitive shows, if it does not in `function`.


ROWS: list[Row] = []


def row(primitive, function, *arguments, **options):
    ROWS.append(Row(primitive, function, arguments, **options))


def named(names, *arguments, **options):
    """Rows that just call the lax function: `primitive` or `primitive=function`."""
    for entry in names.split():
        function = entry.rpartition("=")[2]
        row(entry.partition("=")[0], lambda m, *xs, f=function: getattr(m.lax, f)(*xs), *arguments, **options)


def direct(name, *arguments, params=None, **options):
    """A row for a primitive that only jiffy has."""
    row(name, lambda m, *xs: builtin_primitives[name].bind(*xs, **params or {}), *arguments, in_jax=False, **options)


def sparse_product(m, data, x, indices):
    return sparse.BCOO((data, indices), shape=(5, 4)) @ x


def compressed_product(m, data, x, columns):
    matrix = sparse.BCSR((data, columns, np.int32([0, 2, 2, 3, 5])), shape=(4, 4))
    return matrix @ x, x.T @ matrix, matrix.todense()


def flags(shape):
    return Fixed(shape, 0, 1, "bool")


POSITIVE, UNIT = (0.5, 3.0), (-0.9, 0.9)

# Elementwise.
named("add sub mul", M, (1, 5), kinds=NUMBERS)
named("mul", (), V, kinds=NUMBERS)
named("div", M, (3, 1), kinds=NUMBERS, domain=POSITIVE)
named("div", M, M, kinds="iu")
named("rem", M, M, kinds=REALS)
named("neg sign square", V, kinds=NUMBERS)
named("abs", V, kinds="ifc")
named("max min", M, (1, 5), kinds=ALL)
named("clamp", (), M, M, kinds=REALS)
named("floor ceil round is_finite", V)
named("sqrt rsqrt", V, kinds=INEXACT, domain=POSITIVE)
named("and=bitwise_and or=bitwise_or xor=bitwise_xor", V, V, kinds="biu")
named("not=bitwise_not", V, kinds="biu")
named("shift_left shift_right_logical shift_right_arithmetic", M, M, kinds="iu")
named("population_count clz", V, kinds="iu")
named("eq ne", M, M, kinds=ALL)
named("lt le gt ge", M, M, kinds="biuf")
named("real imag conj", V, kinds="c")
named("complex", V, V, narrow=False)
named("select_n=select", flags(M), M, M, kinds=ALL)
named("select_n", Fixed(M, 0, 2), M, M, M, kinds=ALL)
direct("add_any", V, V, kinds=NUMBERS)
direct("fma", V, V, V)
row("round", lambda m, x: m.lax.round(x, m.lax.RoundingMethod.TO_NEAREST_EVEN), V)
row("integer_pow", lambda m, x: m.lax.integer_pow(x, 5), V, kinds=NUMBERS)
row("integer_pow", lambda m, x: m.lax.integer_pow(x, -2), V, kinds=INEXACT, domain=POSITIVE)
row("convert_element_type", lambda m, x: m.lax.convert_element_type(x, "complex128"), V, kinds="biuf")
row("convert_element_type", lambda m, x: m.lax.convert_element_type(x, "uint8"), V, kinds="bif")
row("stop_gradient", lambda m, x: m.lax.stop_gradient(x), V, kinds=INEXACT, order=0)
row("reduce_precision", lambda m, x: m.lax.reduce_precision(x, 3, 2), M, domain=(-20, 20), order=0)
row("bitcast_convert_type", lambda m, x: m.lax.bitcast_convert_type(x, "uint8"), M, kinds=REALS, order=0)
row("bitcast_convert_type", lambda m, x: m.lax.bitcast_convert_type(x, "int32"), Fixed((3, 4), 0, 255, "uint8"))

# Elementary and special functions.
named("exp exp2 expm1 tanh logistic sinh cosh sin cos", V, kinds=INEXACT)
named("tan asin acos atan asinh atanh log1p", V, kinds=INEXACT, domain=UNIT)
named("log", V, kinds=INEXACT, domain=POSITIVE)
named("acosh", V, kinds=INEXACT, domain=(1.2, 3.0))
named("pow", V, V, kinds=INEXACT, domain=POSITIVE)
named("atan2", V, V)
named("nextafter", V, V, order=0)
named("erf erfc bessel_i0e bessel_i1e", V)
named("erf_inv", V, domain=UNIT)
named("cbrt lgamma digamma", V, domain=POSITIVE)
named("igamma igammac", V, V, domain=POSITIVE, order=1)
named("igamma_grad_a random_gamma_grad", V, V, domain=POSITIVE, order=0)
direct("sech_squared", V, kinds=INEXACT, domain=UNIT)
direct("erfcx", V)
row("polygamma", lambda m, x: m.lax.polygamma(m.lax.full_like(x, 2), x), V, domain=POSITIVE)
row("zeta", lambda m, q: m.lax.zeta(m.lax.full_like(q, 2.5), q), V, domain=POSITIVE)
row(
    "regularized_incomplete_beta",
    lambda m, x: m.lax.betainc(m.lax.full_like(x, 2.5), m.lax.full_like(x, 1.5), x),
    V,
    domain=(0.1, 0.9),
)
named("sinpi cospi atanpi exp2m1", V, in_jax=False)
named("asinpi acospi log2p1", V, domain=UNIT, in_jax=False)
named("tanpi", V, domain=(-0.4, 0.4), in_jax=False)
named("atan2pi", V, V, in_jax=False)
named("log2", V, domain=POSITIVE, in_jax=False)
named("one_minus_square", V, kinds=NUMBERS, in_jax=False)
named("fused_multiply_add=fma", M, (1, 5), (), narrow=False, in_jax=False)
named("add=fmuladd", M, (1, 5), (), in_jax=False)
row("scan", lambda m, x, a, b: m.lax.polynomial(x, [a, b, a], unroll=1), V, V, (), in_jax=False)
row("log2", lambda m, x: m.numpy.log2(x), V, domain=POSITIVE)
row("log10", lambda m, x: m.numpy.log10(x), V, domain=POSITIVE)


def special(names, *arguments, fixed=(), domain=POSITIVE, **options):
    """Rows that call scipy.special, with `fixed` as constant first arguments. Its own tests compare it with SciPy."""
    for entry in names.split():
        primitive, name = entry.partition("=")[0], entry.rpartition("=")[2]

        def function(m, *xs, name=name):
            return getattr(m.scipy.special, name)(*[m.lax.full_like(xs[0], value) for value in fixed], *xs)

        row(primitive, function, *arguments, domain=domain, in_jax=False, **options)


special("ndtr log_ndtr dawsn expi spence entr gamma gammasgn bessel_i0=i0 bessel_i1=i1", V)
special("sine_integral=sici cosine_integral=sici fresnel_sine=fresnel fresnel_cosine=fresnel", V)
special("ndtri logit", V, domain=(0.1, 0.9))
special("riemann_zeta=zeta", V, domain=(1.5, 4.0))
special("loggamma wofz complex_gamma=gamma", V, kinds="c")
special("xlogy xlog1py kl_div rel_entr boxcox boxcox1p beta betaln poch owens_t", V, V)
special("cosm1", V)
special("ndtri_exp", V, domain=(-3.0, -0.1))
special("gammaincinv gammainccinv", V, fixed=(2.5,), domain=(0.1, 0.9), order=1)
special("betaincinv", V, fixed=(2.5, 1.5), domain=(0.1, 0.9), order=1)
for letter, name in zip("iyk", ("iv", "yn", "kn")):
    row(f"bessel_{letter}", lambda m, z, f=name: getattr(m.scipy.special, f)(1, z), V, domain=POSITIVE, in_jax=False)
row("associated_legendre", lambda m, z: m.scipy.special.lpmn_values(2, 2, z, True), V, domain=UNIT, in_jax=False)
row(
    "truncated_normal_quantile",
    lambda m, q: m.scipy.stats.truncnorm.ppf(q, -1, 2),
    V,
    domain=(0.1, 0.9),
    in_jax=False,
)
special("comb", V, fixed=(7.5,))
special("expn", V, fixed=(2,))
special("hyp1f1", V, fixed=(0.5, 1.5))
special("hyp2f1", V, fixed=(0.5, 1.5, 2.25), domain=(0.1, 0.6))
row("bessel_j", lambda m, z: m.scipy.special.bessel_jn(z, v=2), V, domain=POSITIVE, in_jax=False)
row(
    "spherical_legendre",
    lambda m, x: m.scipy.special.sph_harm_y(np.full(V, 3), np.full(V, 1), x, x, n_max=3),
    V,
    domain=POSITIVE,
    in_jax=False,
    narrow=False,
)
row("elementwise_derivative", lambda m, x: m.jvp(m.scipy.special.dawsn, (x,), (x,)), V, in_jax=False, order=1)

# Views.
row("broadcast_in_dim", lambda m, x: m.lax.broadcast_in_dim(x, (3, 2, 4), (0, 2)), (3, 1), kinds=ALL)
row("reshape", lambda m, x: m.lax.reshape(x, (4, 6)), T, kinds=ALL)
row("transpose", lambda m, x: m.lax.transpose(x, (2, 0, 1)), T, kinds=ALL)
row("rev", lambda m, x: m.lax.rev(x, (0, 2)), T, kinds=ALL)
row("slice", lambda m, x: m.lax.slice(x, (1, 0), (3, 5), (1, 2)), M, kinds=ALL)
row("concatenate", lambda m, *xs: m.lax.concatenate(xs, 1), M, (3, 0), (3, 2), kinds=ALL)
row("split", lambda m, x: m.lax.split(x, (2, 0, 3), 1), M, kinds=ALL)
row("pad", lambda m, x, v: m.lax.pad(x, v, [(1, -1, 0), (-2, 3, 2)]), M, (), kinds=ALL)
row("iota", lambda m, x: m.lax.mul(x, m.lax.broadcasted_iota(x.dtype, M, 1)), M, kinds=NUMBERS)
row(
    "uninitialised",
    lambda m, x: builtin_primitives["uninitialised"].bind(aval=ShapedArray((9,), x.dtype)).at[1:8].set(x)[1:8],
    V,
    in_jax=False,
)
START = Fixed((), -7, 7)
row("position", lambda m, x, i: x[i], M, Fixed(V, -3, 2, "int8"), kinds=ALL)
row("position", lambda m, x, i: x.at[i].get(mode="clip"), M, Fixed(V, 0, 9, "uint32"))
row("dynamic_slice", lambda m, x, i, j: m.lax.dynamic_slice(x, (i, j), (1, 3)), M, START, START, kinds=ALL)
row("dynamic_slice", lambda m, x, i: m.lax.dynamic_slice_in_dim(x, i, 5, 1), M, Fixed((), 0, 9, "uint8"), kinds=ALL)
row(
    "dynamic_update_slice",
    lambda m, x, u, *at: m.lax.dynamic_update_slice(x, u, at),
    M,
    (2, 2),
    START,
    START,
    kinds=ALL,
)

# Reductions and products.
for name, kinds in dict(sum=NUMBERS, prod=NUMBERS, max="biuf", min="biuf", xor="biu").items():
    row(f"reduce_{name}", lambda m, x, f=f"reduce_{name}": getattr(m.lax, f)(x, (0, 2)), (3, 2, 3), kinds=kinds)
row("reduce_and", lambda m, x: m.lax.reduce_and(x, (0,)), M, kinds="biu")
row("reduce_or", lambda m, x: m.lax.reduce_or(x, (0,)), M, kinds="biu")
row("reduce_sum", lambda m, x: m.lax.reduce_sum(x, (0,)), (301, 3), kinds=NUMBERS)
row("reduce_max", lambda m, x: m.lax.reduce_max(x, (1,)), (2, 4500), kinds=REALS, order=0)
row("argmax", lambda m, x: m.lax.argmax(x, 1, "int32"), M, kinds="biuf")
row("argmin", lambda m, x: m.lax.argmin(x, 0, "int16"), M, kinds="biuf")
named("dot_general=dot", M, (5,), kinds=NUMBERS)
row(
    "dot_general",
    lambda m, x, y: m.lax.dot_general(x, y, (((0,), (2,)), ((1,), (0,)))),
    (9, 2, 7),
    (2, 5, 9),
    kinds=NUMBERS,
)
for name, kinds in dict(cumsum=NUMBERS, cumprod=NUMBERS, cummax=REALS, cummin=REALS, cumlogsumexp="f").items():
    row(name, lambda m, x, f=name: getattr(m.lax, f)(x, 1), M, kinds=kinds)
    row(name, lambda m, x, f=name: getattr(m.lax, f)(x, 0, reverse=True), (6, 19), kinds=kinds)

# Indexing and sorting.
for mode in ("clip", "fill", "promise_in_bounds"):
    row(
        "gather",
        lambda m, x, i, mode=mode: m.lax.gather(
            x, i, m.lax.GatherDimensionNumbers((0, 2), (1,), (1, 2)), (2, 1, 2), mode=mode, fill_value=1
        ),
        T,
        Fixed((5, 2), 0, 2) if mode == "promise_in_bounds" else Fixed((5, 2), -1, 3, "int8"),
        kinds=ALL,
    )
for name, kinds in {"": ALL, "-add": NUMBERS, "-sub": NUMBERS, "-mul": NUMBERS, "-min": REALS, "-max": REALS}.items():
    function = f"scatter{name}".replace("-", "_")
    for mode in ("clip", "drop"):
        row(
            f"scatter{name}",
            lambda m, x, i, u, f=function, mode=mode: getattr(m.lax, f)(
                x, i, u, m.lax.ScatterDimensionNumbers((1,), (0,), (0, 1)), mode=mode
            ),
            M,
            Fixed((6, 2), -1, 3),
            (6, 3),
            kinds=kinds,
            order=0 if name == "-mul" else 2,
        )
row(
    "scatter-mul",
    lambda m, x, u: m.lax.scatter_mul(
        x, np.array([[2], [9], [0]]), u, m.lax.ScatterDimensionNumbers((1,), (0,), (0,)), unique_indices=True
    ),
    M,
    M,
    kinds=NUMBERS,
)
row("sort", lambda m, x: m.lax.sort(x, 0), M, kinds=ALL)
row("sort", lambda m, k, x, y: m.lax.sort((k, x, y), num_keys=2), Fixed((2, 150), 0, 2), (2, 150), (2, 150), kinds=ALL)
row("top_k", lambda m, x: m.lax.top_k(x, 3), M, kinds=REALS)
row("top_k", lambda m, x: m.lax.top_k(x, 1), M, kinds=REALS)
row("top_k", lambda m, x: m.lax.top_k(x, 4, axis=0), (150, 2), kinds=REALS)


# Windows, convolution and Fourier transforms.
def pool(name, *geometry):
    def function(m, x):
        limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
        start = {"add": 0, "max": limits.min if limits else -np.inf, "min": limits.max if limits else np.inf}[name]
        return m.lax.reduce_window(x, np.array(start, x.dtype), getattr(m.lax, name), *geometry)

    return function


row("reduce_window_sum", pool("add", (2, 2), (2, 2), "SAME"), (5, 4), kinds=NUMBERS)
row("reduce_window_sum", pool("add", (2, 3), (1, 2), ((1, 0), (2, 1)), (2, 1), (1, 2)), (4, 6), kinds=NUMBERS)
row("reduce_window_max", pool("max", (3, 3), (2, 2), "SAME"), (5, 6), kinds=REALS)
row("reduce_window_min", pool("min", (1, 2), (1, 1), "VALID", None, (1, 2)), (5, 6), kinds=REALS)
direct("sliding_windows", (4, 7), params=dict(window=(2, 3), strides=(1, 2), dilation=(2, 1)), kinds=ALL)


def convolve(*arguments, **options):
    return lambda m, x, w: m.lax.conv_general_dilated(x, w, *arguments, **options)


CONV = "conv_general_dilated"
row(
    CONV,
    convolve((1, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")),
    (2, 5, 6, 3),
    (3, 2, 3, 4),
    kinds=NUMBERS,
)
row(CONV, convolve((2,), [(2, -1)], (2,), (3,), feature_group_count=2), (2, 4, 7), (6, 2, 2), kinds=NUMBERS)
row(CONV, convolve((1,), "VALID", batch_group_count=2), (4, 3, 5), (4, 3, 2), kinds=INEXACT)
row(CONV, convolve((1,), "SAME", feature_group_count=3), (2, 3, 6), (3, 1, 3), kinds=INEXACT)
row("fft", lambda m, x: m.lax.fft(x, "fft", (3, 4)), T, kinds="c")
row("fft", lambda m, x: m.lax.fft(x, "ifft", (4,)), T, kinds="c")
row("fft", lambda m, x: m.lax.fft(x, "rfft", (3, 4)), T, narrow=False)
row("fft", lambda m, x: m.lax.fft(x, "irfft", (3, 6)), T, kinds="c")
row("fft", lambda m, x: m.lax.fft(x, "irfft", (7,)), T, kinds="c")


# Collectives.
def across(function):
    return lambda m, x: m.vmap(lambda v: function(m, v), axis_name="i")(x)


def collective(name, function, kinds=NUMBERS):
    row(name, across(function), (3, 3, 2), kinds=kinds, inner=lambda x: function(jiffy, x[0]))


collective("psum", lambda m, x: m.lax.psum(x, "i") * x)
collective("pmax", lambda m, x: m.lax.pmax(x, "i"), REALS)
collective("pmin", lambda m, x: m.lax.pmin(x, "i"), REALS)
collective("axis_index", lambda m, x: x * m.lax.axis_index("i").astype(x.dtype))
collective("all_gather", lambda m, x: m.lax.all_gather(x, "i", axis=1, tiled=True), ALL)
collective("ppermute", lambda m, x: m.lax.ppermute(x, "i", [(0, 1), (1, 2), (2, 0)]), ALL)
collective("all_to_all", lambda m, x: m.lax.all_to_all(x, "i", 0, 1), ALL)
collective("psum_scatter", lambda m, x: m.lax.psum_scatter(x, "i"))
row("deal", across(lambda m, x: m.lax.ppermute(x, "i", [(0, 2), (1, 0)])), (3, 3, 2), kinds=ALL, in_jax=False)
row("one_copy", lambda m, x: one_copy_p.bind(m.numpy.stack([x, x], 1), axis=1), M, kinds=ALL, in_jax=False)


# Programs that hold programs.
def with_custom_jvp(m, x):
    f = m.custom_jvp(lambda x: x * x * x)
    f.defjvp(lambda xs, ts: (f(*xs), 3 * xs[0] * xs[0] * ts[0]))
    return f(x)


def with_custom_vjp(m, x):
    f = m.custom_vjp(lambda x: x * x * x)
    f.defvjp(lambda x: (x * x * x, x), lambda x, g: (3 * x * x * g,))
    return m.vjp(f, x)[1](x)


def with_custom_vmap(m, x):
    f = m.custom_batching.custom_vmap(lambda x: x * x)
    f.def_vmap(lambda size, batched, xs: (xs**2, batched[0]))
    return f(x)


def linear_solve(m, a, b):
    a = a + 8 * m.numpy.eye(3, dtype=a.dtype)
    return m.lax.custom_linear_solve(
        lambda x: a @ x, b, lambda _, y: m.numpy.linalg.solve(a, y), lambda _, y: m.numpy.linalg.solve(a.T, y)
    )


def checked(m, x):
    with jiffy.check_bounds(True):
        return x[m.numpy.argmax(x)]


row("jit", lambda m, x, y: m.jit(lambda a: (a * y, y))(x), V, V, kinds=NUMBERS)
row("scan", lambda m, c, xs: m.lax.scan(lambda c, x: (c * x + x, c), c, xs, reverse=True), (5,), M, kinds=NUMBERS)
row(
    "while",
    lambda m, n, x: m.lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * x + x), (n * 0, x)),
    Fixed((), 0, 3),
    V,
    kinds=NUMBERS,
)
row(
    "cond",
    lambda m, i, x: m.lax.switch(i, [lambda v: v * x, lambda v: x, lambda v: v + v], x),
    Fixed((), -1, 3),
    V,
    kinds=NUMBERS,
)
row("custom_jvp_call", with_custom_jvp, V, kinds=INEXACT)
row("custom_lin", with_custom_vjp, V, inner=lambda x: jiffy.linearize(cubed, x)[1](x))
row(
    "linear_call",
    lambda j, w, x: j.custom_derivatives.linear_call(lambda w, x: w * x[::-1], lambda w, y: (w * y)[::-1], w, x),
    V,
    V,
    in_jax=False,  # JAX has no derivative by the first operand.
)
row("custom_vmap_call", with_custom_vmap, V, order=0)
row("checkpoint", lambda m, x: m.checkpoint(lambda v: v * v * x)(x), V, kinds=NUMBERS)
row("name", lambda m, x: m.ad_checkpoint.checkpoint_name(x * x, "square"), V, kinds=NUMBERS)
row("optimization_barrier", lambda m, x: m.lax.optimization_barrier((x * x, x)), V, kinds=NUMBERS)
row("custom_linear_solve", linear_solve, (3, 3), (3,), narrow=False)
row("cofactors", lambda m, a: m.grad(m.numpy.linalg.det)(a), (4, 4), narrow=False)
row("sparse_product", sparse_product, (6,), (4, 3), Fixed((6, 2), -1, 5), kinds=NUMBERS, in_jax=False)
row("sparse_entry_rows", compressed_product, (6,), (4, 3), Fixed((6,), -1, 5), kinds=NUMBERS, in_jax=False)
row("todense", lambda m, x: sparse.todense(x * x), V, kinds=NUMBERS, in_jax=False)
row("resample", lambda m, x: m.image.resize(x, (5, 2), "cubic"), (3, 4))
row(
    "weighted_sum",
    lambda m, x: m.image.scale_and_translate(x, (5, 4), (0,), np.float32([1.5]), np.float32([0.25]), "cubic"),
    (3, 4),
)

cubed = jiffy.custom_vjp(lambda x: x * x * x)
cubed.defvjp(lambda x: (x * x * x, x), lambda x, g: (3 * x * x * g,))


# Effects.
def with_debug_callback(m, x):
    m.debug.callback(lambda _: None, x)
    return x * x


def with_check(m, x):
    from jiffy.experimental import checkify

    checkify.debug_check((x < 9).all(), "too large")
    return x * x


def like(m, x):
    return m.ShapeDtypeStruct(x.shape, x.dtype)


row("pure_callback", lambda m, x: m.pure_callback(np.square, like(m, x), x, vmap_method="sequential"), V, order=0)
row("io_callback", lambda m, x: m.experimental.io_callback(np.square, like(m, x), x), V, order=0)
row("debug_callback", with_debug_callback, V)
row("check", with_check, V, in_jax=False)
row("report_bounds", checked, V, in_jax=False)

# Random bits.
WORDS = Fixed(V, 0, 2**32 - 1, "uint32")
direct("threefry2x32", WORDS, WORDS, WORDS, WORDS)
direct("threefry4x32", *[WORDS] * 8)
direct("philox2x32", *[WORDS] * 3)
direct("philox4x32", *[WORDS] * 6)
row("random_fold_in", lambda m, n: m.random.key_data(m.random.fold_in(m.random.key(3), n[0])), WORDS)
row("random_word", lambda m, n: m.random.bits(m.random.wrap_key_data(n[:2]), (9,), "uint32"), WORDS)


# Linear algebra. Factors that are free in sign or phase are multiplied back together.
def matrix(name, function, *arguments, kinds=INEXACT, **options):
    row(name, function, *arguments, kinds=kinds, narrow=False, **options)


def heavy(m, a):
    return a + 8 * m.numpy.eye(len(a), dtype=a.dtype)


def hermitian(m, a):
    return heavy(m, a + a.conj().T) + m.numpy.eye(len(a), dtype=a.dtype) * 8


def spectral_square(m, a):
    vectors, values = m.lax.linalg.eigh(hermitian(m, a))
    return values, (vectors * values.astype(a.dtype) ** 2) @ vectors.conj().T


def polar_factor(m, a):
    u, s, vh = m.lax.linalg.svd(a, full_matrices=False)
    return s, u @ vh


def schur_product(m, a):
    t, q = m.lax.linalg.schur(a)
    return q @ t @ q.conj().T


S = (4, 4)
matrix("triangular_solve", lambda m, a, b: m.lax.linalg.triangular_solve(heavy(m, a), b, lower=True), S, (2, 4))
matrix("cholesky", lambda m, a: m.lax.linalg.cholesky(hermitian(m, a)), S)
matrix(
    "cholesky_update",
    lambda m, a, v: m.lax.linalg.cholesky_update(m.numpy.triu(heavy(m, a)), v),
    S,
    (4,),
    kinds="f",
    order=0,
)
matrix(
    "tridiagonal_solve",
    lambda m, l, d, u, b: m.lax.linalg.tridiagonal_solve(
        l * (m.numpy.arange(7) > 0), d + 8, u * (m.numpy.arange(7) < 6), b
    ),
    *(V, V, V, (7, 2)),
)
matrix("getrf", lambda m, a: m.lax.linalg.lu(a), S)
matrix("swap_rows", lambda m, p: m.lax.linalg.lu_pivots_to_permutation(p, 5), Fixed((4,), 3, 4))
matrix("lu_solve", lambda m, a, b: m.numpy.linalg.solve(heavy(m, a), b), S, (4, 2))
matrix("euclidean_norm", lambda m, a: m.numpy.linalg.norm(a, axis=1), M, kinds="f")
matrix("geqrf", lambda m, a: m.numpy.linalg.qr(a, mode="raw"), (4, 3), order=0)
matrix("householder_product", lambda m, a, t: m.lax.linalg.householder_product(a, t), (4, 3), (3,), order=0)
matrix("ormqr", lambda m, a, t, c: m.lax.linalg.ormqr(a, t, c), (4, 3), (3,), (4, 2), order=0)
matrix("qr", lambda m, a: m.lax.linalg.qr(a, full_matrices=False), (4, 3))
matrix("eigh", spectral_square, S)
matrix(
    "eigh_tridiagonal", lambda m, d, e: m.scipy.linalg.eigh_tridiagonal(d, e, eigvals_only=True), (4,), (3,), kinds="f"
)
matrix("svd", polar_factor, (4, 3))
matrix("eig", lambda m, a: m.numpy.sort(abs(m.numpy.linalg.eigvals(a))), S, kinds="c", order=1)
matrix("schur", schur_product, S, order=0)
matrix("hessenberg", lambda m, a: m.lax.linalg.hessenberg(a), S, order=0)
matrix("tridiagonal", lambda m, a: m.lax.linalg.tridiagonal(hermitian(m, a))[1:3], S, order=0)


def attended(*operands):
    return attention(*operands, options=Attention(0.5, True, (1, 0)))[0]


HEADS = (2, 3, 2, 2), (2, 4, 1, 2), (2, 4, 1, 2)
row("attention", lambda m, *xs: attended(*xs), *HEADS, in_jax=False)
row("attention_tangent", lambda m, *xs: m.jvp(attended, xs, xs)[1], *HEADS, in_jax=False)
row("attention_cotangents", lambda m, *xs: m.vjp(attended, *xs)[1](xs[0]), *HEADS, in_jax=False)
