"""Loss and gradient norm of an 18-layer residual network with batch norm, on 64 images of 128 by 128."""

import jax
import jax.numpy as jnp
import numpy as np

KIND = "dense"
TOLERANCE = 3e-2


def build(widths=(64, 64, 64, 128, 128, 256, 256, 512, 512), batch=64, side=128):
    rng = np.random.default_rng(0)

    def kernel(size, cin, cout):
        return jnp.asarray(
            rng.standard_normal((size, size, cin, cout), np.float32) * np.float32((2 / size**2 / cin) ** 0.5)
        )

    blocks = [(kernel(3, a, b), kernel(3, b, b), kernel(1, a, b)) for a, b in zip(widths, widths[1:])]
    params = (kernel(7, 3, widths[0]), blocks, kernel(1, widths[-1], 100)[0, 0])
    images = jnp.asarray(rng.standard_normal((batch, side, side, 3), np.float32))
    labels = jnp.asarray(rng.integers(100, size=batch), jnp.int32)

    def conv(x, w, stride=1):
        y = jax.lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return (y - y.mean((0, 1, 2))) * jax.lax.rsqrt(y.var((0, 1, 2)) + 1e-5)

    def loss(params, images, labels):
        stem, blocks, head = params
        x = jax.nn.relu(conv(images, stem, 2))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for first, second, skip in blocks:
            stride = first.shape[3] // first.shape[2]
            x = jax.nn.relu(conv(jax.nn.relu(conv(x, first, stride)), second) + conv(x, skip, stride))
        return -jax.nn.log_softmax(x.mean((1, 2)) @ head)[jnp.arange(batch), labels].mean()

    @jax.jit
    def step(params, images, labels):
        value, grads = jax.value_and_grad(loss)(params, images, labels)
        return value, jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(grads)))

    return step, (params, images, labels)
