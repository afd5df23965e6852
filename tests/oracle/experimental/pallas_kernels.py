"""Realistic kernels, for jiffy or for JAX. As a script, this checks jiffy's against NumPy and prints a digest."""

import hashlib
import importlib
from functools import partial

import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def causal_attention(q, k, v):
    return softmax(np.where(np.tri(q.shape[-2], dtype=bool), q @ k.swapaxes(-1, -2), -np.inf)) @ v


class Kernels:
    def __init__(self, package):
        self.jax, self.jnp, self.pl, self.tpu, self.triton = (
            importlib.import_module(package + path)
            for path in (
                "",
                ".numpy",
                ".experimental.pallas",
                ".experimental.pallas.tpu",
                ".experimental.pallas.triton",
            )
        )

    def call(self, kernel, out, *args, **options):
        """`out` is the shape of one float32 output, or a list of types."""
        out = self.jax.ShapeDtypeStruct(out, np.float32) if isinstance(out, tuple) else out
        return self.pl.pallas_call(kernel, out, interpret=self.jax.__name__ == "jax", **options)(*args)

    def softmax(self, x, rows=8):
        def kernel(x_ref, o_ref):
            e = self.jnp.exp(x_ref[...] - x_ref[...].max(1, keepdims=True))
            o_ref[...] = e / e.sum(1, keepdims=True)

        spec = self.pl.BlockSpec((rows, x.shape[1]), lambda i: (i, 0))
        return self.call(kernel, x.shape, x, grid=self.pl.cdiv(len(x), rows), in_specs=[spec], out_specs=spec)

    def product(self, x, y, block=16, in_scratch=False):
        pl, jnp = self.pl, self.jnp

        def kernel(x_ref, y_ref, o_ref, *scratch):
            total = scratch[0] if in_scratch else o_ref
            pl.when(pl.program_id(2) == 0)(lambda: total.set(jnp.zeros(total.shape)))
            total[...] += x_ref[...] @ y_ref[...]
            if in_scratch:
                pl.when(pl.program_id(2) == pl.num_programs(2) - 1)(lambda: o_ref.set(total[...]))

        (m, k), n, spec = x.shape, y.shape[1], partial(pl.BlockSpec, (block, block))
        return self.call(
            kernel,
            (m, n),
            x,
            y,
            grid=(pl.cdiv(m, block), pl.cdiv(n, block), k // block),
            in_specs=[spec(lambda i, j, k: (i, k)), spec(lambda i, j, k: (k, j))],
            out_specs=spec(lambda i, j, k: (i, j)),
            scratch_shapes=[self.tpu.VMEM((block, block), jnp.float32)] * in_scratch,
        )

    def flash_attention(self, q, k, v, block=16):
        """Causal, over (heads, length, width). The keys are an axis of the grid, and the running sums are scratch."""
        pl, jnp = self.pl, self.jnp

        def kernel(q_ref, k_ref, v_ref, o_ref, *, peak, total, out):
            i, j = pl.program_id(1), pl.program_id(2)

            @pl.when(j == 0)
            def _():
                peak[...], total[...] = jnp.full(peak.shape, -jnp.inf), jnp.zeros(total.shape)
                out[...] = jnp.zeros(out.shape)

            @pl.when(j <= i)
            def _():
                places = jnp.arange(block)
                is_seen = (i * block + places)[:, None] >= j * block + places
                scores = jnp.where(is_seen, q_ref[...] @ k_ref[...].T, -jnp.inf)
                higher = jnp.maximum(peak[...], scores.max(1, keepdims=True))
                weights, fade = jnp.exp(scores - higher), jnp.exp(peak[...] - higher)
                peak[...], total[...] = higher, fade * total[...] + weights.sum(1, keepdims=True)
                out[...] = fade * out[...] + weights @ v_ref[...]

            pl.when(j == i)(lambda: o_ref.set(out[...] / total[...]))

        heads, length, width = q.shape
        rows = pl.BlockSpec((None, block, width), lambda h, i, j: (h, i, 0))
        keys = pl.BlockSpec((None, block, width), lambda h, i, j: (h, j, 0))
        widths = {"peak": 1, "total": 1, "out": width}
        scratch = {name: self.tpu.VMEM((block, size), jnp.float32) for name, size in widths.items()}
        grid = heads, length // block, length // block
        options = {"in_specs": [rows, keys, keys], "out_specs": rows, "scratch_shapes": scratch}
        return self.call(kernel, q.shape, q, k, v, grid=grid, **options)

    def layer_norm(self, x, scale, rows=8):
        """The gradient of `scale` adds up over the whole grid, and leaves out the overhang of the last block."""
        jax, pl, jnp = self.jax, self.pl, self.jnp
        spec, whole, grid = pl.BlockSpec((rows, x.shape[1]), lambda i: (i, 0)), pl.BlockSpec(), pl.cdiv(len(x), rows)

        def standardised(x):
            centred = x - x.mean(1, keepdims=True)
            spread = jnp.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)
            return centred / spread, spread

        @jax.custom_vjp
        def norm(x, scale):
            def kernel(x_ref, scale_ref, o_ref):
                o_ref[...] = standardised(x_ref[...])[0] * scale_ref[...]

            return self.call(kernel, x.shape, x, scale, grid=grid, in_specs=[spec, whole], out_specs=spec)

        def backward(saved, cotangent):
            def kernel(x_ref, scale_ref, ct_ref, dx_ref, dscale_ref):
                (z, spread), g = standardised(x_ref[...]), ct_ref[...] * scale_ref[...]
                dx_ref[...] = (g - g.mean(1, keepdims=True) - z * (g * z).mean(1, keepdims=True)) / spread
                pl.when(pl.program_id(0) == 0)(lambda: dscale_ref.set(jnp.zeros(dscale_ref.shape)))
                exists = pl.program_id(0) * rows + jnp.arange(rows)[:, None] < len(cotangent)
                dscale_ref[...] += jnp.where(exists, ct_ref[...] * z, 0).sum(0)

            types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in saved]
            specs = {"in_specs": [spec, whole, spec], "out_specs": [spec, whole]}
            return self.call(kernel, types, *saved, cotangent, grid=grid, **specs)

        norm.defvjp(lambda *args: (norm(*args), args), backward)
        return norm(x, scale)

    def leading_sum(self, x, order, count):
        """The sum of the rows `order[:count]`: prefetched indices steer the blocks, and the grid is dynamic."""
        pl = self.pl

        def kernel(order_ref, x_ref, zeros_ref, o_ref):
            o_ref[...] += x_ref[...]

        specs = [pl.BlockSpec((None, x.shape[1]), lambda i, order_ref: (order_ref[i], 0)), pl.BlockSpec()]
        spec = self.tpu.PrefetchScalarGridSpec(1, (count,), specs)
        zeros = self.jnp.zeros(x.shape[1])
        return self.call(kernel, zeros.shape, order, x, zeros, grid_spec=spec, input_output_aliases={2: 0})

    def masked_double(self, x, block=16):
        pl, triton = self.pl, self.triton

        def kernel(x_ref, o_ref):
            start = pl.program_id(0) * block
            part, mask = pl.ds(start, block), start + self.jnp.arange(block) < len(x)
            triton.store(o_ref.at[part], 2 * triton.load(x_ref.at[part], mask=mask, other=0.0), mask=mask)

        return self.call(kernel, x.shape, x, grid=pl.cdiv(len(x), block))


# For each: the kernel, the same in NumPy, and the arguments. Most are large enough for threads to share.
CASES = {
    "softmax": (Kernels.softmax, softmax, [normal(1003, 300)]),
    "product": (partial(Kernels.product, block=64), np.matmul, [normal(200, 192), normal(192, 300)]),
    "product in scratch": (partial(Kernels.product, in_scratch=True), np.matmul, [normal(40, 48), normal(48, 20)]),
    "flash attention": (Kernels.flash_attention, causal_attention, [normal(3, 128, 16, seed=n) for n in range(3)]),
    "prefetch": (
        Kernels.leading_sum,
        lambda x, order, n: x[order[:n]].sum(0),
        [normal(6, 5), np.int32([4, 0, 4, 1]), 3],
    ),
    "masks": (Kernels.masked_double, lambda x: 2 * x, [normal(41)]),
}


def checked(kernels, name):
    kernel, reference, args = CASES[name]
    found = np.asarray(kernels.jax.jit(partial(kernel, kernels))(*args))
    np.testing.assert_allclose(found, reference(*args), rtol=1e-4, atol=1e-4)
    return found


if __name__ == "__main__":
    ours = Kernels("jiffy")
    print(ours.jax.default_backend(), hashlib.sha256(b"".join(checked(ours, name) for name in CASES)).hexdigest())
