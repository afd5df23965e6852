"""A function that uses every operation of format 1. `format_1.bin` was made from it, and is never made again.

A new format gets a file of its own: `jiffy run export_sample.py format_2.bin`.
"""

import sys
from collections import OrderedDict
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax, random
from jax.lax import linalg

from jiffy._engine.core.tracing import builtin_primitives

UNARY = "neg sign abs floor ceil round is_finite sqrt rsqrt square exp exp2 expm1 log log1p logistic cbrt"
ANGLES = "sin cos tan asin acos atan sinh cosh tanh asinh atanh erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e"
BINARY = "add sub mul div rem max min eq ne lt le gt ge atan2 pow"
BITWISE = "bitwise_and bitwise_or bitwise_xor shift_left shift_right_logical shift_right_arithmetic"


def each(names, *operands, module=lax):
    return [getattr(module, name)(*operands) for name in names.split()]


def engine(name, *operands, **params):
    return builtin_primitives[name].bind(*operands, **params)


def arithmetic(x, i):
    z = lax.complex(x, x * x)
    return (
        each(f"{UNARY} {ANGLES}", x) + each(BINARY, x, x[::-1] + 1) + each(BITWISE, i + 9, i),
        each("bitwise_not population_count clz", i) + each("real imag conj", z),
        [lax.acosh(x + 1), lax.clamp(0.3, x, 0.6), x**3, jnp.where(x > 0.5, x, 0), lax.optimization_barrier(x)],
        [engine("fma", x, x, x), engine("sech_squared", x), engine("erfcx", x), x.astype(jnp.bfloat16) / x.shape[0]],
    )


def views(x, i):
    return [
        jnp.concatenate([x.T.reshape(-1, 4), jnp.broadcast_to(x[0], (2, 4))])[::-2, 1:],
        lax.pad(x, 0.5, [(1, -1, 1), (0, 2, 0)]) + jnp.arange(6),
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, (i[0], i[1]), (1, 2)), (i[2], 0)),
        lax.bitcast_convert_type(i, jnp.uint8),
    ]


def reductions(x, i):
    return (
        each("sum prod max min argmax argmin", x, 0, module=jnp) + each("cumsum cumprod cummax cummin cumlogsumexp", x),
        each("reduce_and reduce_or reduce_xor", i, (0,)),
        [lax.sort((x, -x), 0), lax.top_k(x, 2)],
    )


def indexing(x, i):
    return [x[i], x.at[i, 1:].get(mode="fill", fill_value=7), jnp.take_along_axis(x, i[None], 1)] + each(
        "set add subtract multiply min max", x[:1, :3], module=x.at[i, 1:]
    )


def products(x, i):
    images, kernel = x.reshape(-1, 2, 2), np.arange(8, dtype="f").reshape(4, 1, 2)
    return [
        x.T @ x,
        lax.conv_general_dilated(images, kernel, (2,), [(1, 2)], (2,), feature_group_count=2),
        lax.conv_general_dilated_patches(images, (2,), (1,), "VALID"),
        lax.reduce_window(x, 0.0, lax.add, (1, 2), (2, 1), "SAME"),
        lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), padding="SAME"),
        lax.reduce_window(x, jnp.inf, lax.min, (1, 2), window_dilation=(1, 2)),
        jnp.fft.irfft(jnp.fft.ifft(jnp.fft.fft(jnp.fft.rfft(x)))),
    ]


def matrices(x, i):
    a = x.T @ x + jnp.diag(jnp.arange(1.0, 5))
    lu, pivots = engine("getrf", a)
    reflectors, taus = engine("geqrf", a, pivoting=False)
    return [
        engine("swap_rows", pivots, a, reverse=False),
        engine("lu_solve", a, lu, pivots, x.T, transpose=False),
        linalg.householder_product(reflectors, taus),
        engine("ormqr", reflectors, taus, a, left=True, transpose=False),
        each("qr eigh svd schur hessenberg tridiagonal cholesky", a, module=linalg),
        jnp.linalg.eigvals(a),
        engine("eigh_tridiagonal", a[0], a[1], compute_vectors=False),
        linalg.triangular_solve(a, x),
        linalg.cholesky_update(jnp.triu(a), a[0]),
        linalg.tridiagonal_solve(a[0].at[0].set(0), a[1] + 9, a[2].at[3].set(0), a),
    ]


def randomness(x, i):
    key, words = random.fold_in(random.key(5), i[0]), i.astype(jnp.uint32)
    return [random.bits(key, x.shape), engine("threefry2x32", words, words, words, words)]


def control(x, i):
    return [
        lax.scan(lambda total, row: (total + row * x[0], total), x[0], x, reverse=True),
        lax.while_loop(lambda pair: pair[0] < i[1], lambda pair: (pair[0] + 1, pair[1] * x), (0, x)),
        lax.switch(i[0], [jnp.sin, jnp.cos, lambda y: y * np.arange(4, dtype="f")], x),
    ]


PARTS = arithmetic, views, reductions, indexing, products, matrices, randomness, control


def sample(x, *, i):
    """Only the first result has a derivative."""
    rest = OrderedDict((part.__name__, part(lax.stop_gradient(x), i)) for part in PARTS)
    return {"loss": jnp.sin(x).sum(), "rest": (rest, None)}


def arguments(n):
    return np.linspace(0.1, 0.9, 4 * n, dtype="f").reshape(n, 4), np.array([2, 3, 0, 7], "i")


def specs():
    return export.symbolic_args_specs(arguments(3), ("n, _", None), constraints=["n >= 2", "mod(n, 2) == 1"])


if __name__ == "__main__":
    x, i = specs()
    Path(sys.argv[1]).write_bytes(export.export(jax.jit(sample), platforms=("cpu", "cuda"))(x, i=i).serialize(1))
