"""One Adam step of a 12-layer, 768-wide language model in bfloat16, on 8 sequences of 1,024 tokens."""

import jax
import jax.numpy as jnp
import numpy as np

KIND = "dense"
TOLERANCE = 3e-2


def build(layers=12, width=768, heads=12, vocabulary=32768, batch=8, length=1024):
    rng = np.random.default_rng(0)

    def weight(*shape):
        return jnp.asarray(rng.standard_normal(shape, np.float32) * np.float32(0.02))

    shapes = {"qkv": (width, 3 * width), "out": (width, width), "up": (width, 4 * width), "down": (4 * width, width)}
    params = {
        "embed": weight(vocabulary, width),
        "layers": [{k: weight(*s) for k, s in shapes.items()} for _ in range(layers)],
    }
    tokens = jnp.asarray(rng.integers(vocabulary, size=(batch, length + 1)), jnp.int32)

    def norm(x):
        wide = x.astype(jnp.float32)
        return (wide * jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-6)).astype(x.dtype)

    def loss(params, tokens):
        params = jax.tree.map(lambda p: p.astype(jnp.bfloat16), params)
        x = params["embed"][tokens[:, :-1]]
        for p in params["layers"]:
            q, k, v = (t.reshape(*x.shape[:2], heads, -1) for t in jnp.split(norm(x) @ p["qkv"], 3, -1))
            x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ p["out"]
            x += jax.nn.gelu(norm(x) @ p["up"]) @ p["down"]
        logits = (norm(x) @ params["embed"].T).astype(jnp.float32)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:, None], -1).mean()

    @jax.jit
    def step(params, m, v, tokens):
        value, grads = jax.value_and_grad(loss)(params, tokens)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, v, grads)
        return value, jax.tree.map(lambda p, m, v: p - 1e-4 * m / (jnp.sqrt(v) + 1e-8), params, m, v)

    zeros = jax.tree.map(jnp.zeros_like, params)
    return step, (params, zeros, zeros, tokens)
