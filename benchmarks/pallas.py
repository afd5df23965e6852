"""Pallas kernels beside the same functions in `jiffy.numpy`. A ratio above 1 means that the kernel is slower.

pallas.py [--cpu-time] [WORD...]      only the rows whose names hold one of the words
"""

import sys
import time
import timeit
from functools import partial

import numpy as np

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy.experimental import pallas as pl
from jiffy.experimental.pallas import tpu, triton


def by_rows(kernel, x, rows):
    spec = pl.BlockSpec((rows, x.shape[1]), lambda i: (i, 0))
    return pl.pallas_call(kernel, x, grid=pl.cdiv(len(x), rows), in_specs=[spec], out_specs=spec)(x)


def softmax_kernel(x_ref, o_ref):
    x = x_ref[...]
    e = jnp.exp(x - x.max(1, keepdims=True))
    o_ref[...] = e / e.sum(1, keepdims=True)


def masked_softmax(x):
    """As it is written for Triton: a row at each step, in a block whose width is a power of two."""
    width = x.shape[1]

    def kernel(x_ref, o_ref):
        columns = jnp.arange(pl.next_power_of_2(width))
        row = triton.load(x_ref.at[columns], mask=columns < width, other=-jnp.inf)
        e = jnp.exp(row - row.max())
        triton.store(o_ref.at[columns], e / e.sum(), mask=columns < width)

    spec = pl.BlockSpec((None, width), lambda i: (i, 0))
    return pl.pallas_call(kernel, x, grid=len(x), in_specs=[spec], out_specs=spec)(x)


def product(x, y, block):
    def kernel(x_ref, y_ref, o_ref):
        o_ref[...] = x_ref[...] @ y_ref[...]

    (m, k), n = x.shape, y.shape[1]
    return pl.pallas_call(
        kernel,
        jiffy.ShapeDtypeStruct((m, n), x.dtype),
        grid=(pl.cdiv(m, block), pl.cdiv(n, block)),
        in_specs=[pl.BlockSpec((block, k), lambda i, j: (i, 0)), pl.BlockSpec((k, block), lambda i, j: (0, j))],
        out_specs=pl.BlockSpec((block, block), lambda i, j: (i, j)),
    )(x, y)


def accumulated_product(x, y, block, in_scratch=False):
    def kernel(x_ref, y_ref, o_ref, *scratch):
        total = scratch[0] if in_scratch else o_ref

        @pl.when(pl.program_id(2) == 0)
        def _():
            total[...] = jnp.zeros_like(total[...])

        total[...] += x_ref[...] @ y_ref[...]

        @pl.when(in_scratch and pl.program_id(2) == pl.num_programs(2) - 1)
        def _():
            o_ref[...] = total[...]

    (m, k), n, spec = x.shape, y.shape[1], partial(pl.BlockSpec, (block, block))
    return pl.pallas_call(
        kernel,
        jiffy.ShapeDtypeStruct((m, n), x.dtype),
        grid=(m // block, n // block, k // block),
        in_specs=[spec(lambda i, j, k: (i, k)), spec(lambda i, j, k: (k, j))],
        out_specs=spec(lambda i, j, k: (i, j)),
        scratch_shapes=[tpu.VMEM((block, block), x.dtype)] * in_scratch,
    )(x, y)


def flash_attention(q, k, v, block=128):
    def kernel(q_ref, k_ref, v_ref, o_ref):
        def absorb(n, carry):
            peak, total, out = carry
            keys = pl.ds(n * block, block)
            scores = pl.dot(q_ref[...], k_ref[keys], trans_b=True)
            higher = jnp.maximum(peak, scores.max(1, keepdims=True))
            weights, fade = jnp.exp(scores - higher), jnp.exp(peak - higher)
            return higher, fade * total + weights.sum(1, keepdims=True), fade * out + weights @ v_ref[keys]

        start = jnp.full((block, 1), -jnp.inf), jnp.zeros((block, 1)), jnp.zeros(o_ref.shape)
        _, total, out = lax.fori_loop(0, len(k) // block, absorb, start)
        o_ref[...] = out / total

    rows, whole = pl.BlockSpec((block, q.shape[1]), lambda i: (i, 0)), pl.BlockSpec()
    return pl.pallas_call(kernel, q, grid=len(q) // block, in_specs=[rows, whole, whole], out_specs=rows)(q, k, v)


def attention(q, k, v):
    return jiffy.nn.softmax(q @ k.T) @ v


SQUARES = [(1024, 1024)] * 2
ROWS = {
    "softmax, 8 rows": (partial(by_rows, softmax_kernel, rows=8), jiffy.nn.softmax, [(4096, 1024)]),
    "softmax, 128 rows": (partial(by_rows, softmax_kernel, rows=128), jiffy.nn.softmax, [(4096, 1024)]),
    "softmax, ragged": (partial(by_rows, softmax_kernel, rows=32), jiffy.nn.softmax, [(4001, 1000)]),
    "softmax, masked": (masked_softmax, jiffy.nn.softmax, [(4001, 1000)]),
    "product, 128": (partial(product, block=128), jnp.matmul, SQUARES),
    "product, 256": (partial(product, block=256), jnp.matmul, SQUARES),
    "product, ragged": (partial(product, block=128), jnp.matmul, [(1000, 1000)] * 2),
    "product, K axis, 128": (partial(accumulated_product, block=128), jnp.matmul, SQUARES),
    "product, K axis, 256": (partial(accumulated_product, block=256), jnp.matmul, SQUARES),
    "product, K axis, scratch": (partial(accumulated_product, block=128, in_scratch=True), jnp.matmul, SQUARES),
    "flash attention": (jiffy.vmap(flash_attention), jiffy.vmap(attention), [(8, 1024, 64)] * 3),
}


def main(words):
    clock = time.process_time if "--cpu-time" in words else time.perf_counter
    words, rng = [word for word in words if word != "--cpu-time"] or [""], np.random.default_rng(0)
    print(f"{'':26}{'kernel ms':>10}{'numpy ms':>10}{'ratio':>7}")
    for name, (*functions, shapes) in ROWS.items():
        if any(word in name for word in words):
            args = [jnp.asarray(rng.standard_normal(shape, np.float32)) for shape in shapes]
            calls = [partial(jiffy.jit(function), *args) for function in functions]
            np.testing.assert_allclose(*[call() for call in calls], rtol=1e-4, atol=1e-3)
            rounds = [[timeit.timeit(call, timer=clock, number=1) for call in calls] for _ in range(9)]
            ours, plain = np.min(rounds, 0)
            print(f"{name:26}{ours * 1e3:10.2f}{plain * 1e3:10.2f}{ours / plain:7.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
