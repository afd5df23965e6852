"""Sequence models: a training step of a small selective state-space language model."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "field"
X64 = False
VOCABULARY, WIDTH, INNER, STATE, TAPS, LAYERS = 96, 48, 64, 8, 4, 2


def rms_norm(x, gain):
    return gain * x * lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + 1e-5)


def block(x, inputs):
    layer, key = inputs
    u, gate = jnp.split(rms_norm(x, 1 + layer["gain"]) @ layer["widen"], 2, axis=-1)
    padded = jnp.pad(u, ((TAPS - 1, 0), (0, 0)))
    u = jax.nn.silu(sum(padded[i : i + len(u)] * layer["taps"][i] for i in range(TAPS)))
    write, read, pace = jnp.split(u @ layer["select"], [STATE, 2 * STATE], axis=-1)
    pace = jax.nn.softplus(pace @ layer["pace"] - 2.0)
    decay = jnp.exp(-pace[:, :, None] * jnp.exp(layer["log_decay"]) * jnp.arange(1, STATE + 1))
    drive = (pace * u)[:, :, None] * write[:, None, :]
    _, states = lax.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (decay, drive))
    y = (jnp.einsum("tdn,tn->td", states, read) + u) * jax.nn.silu(gate)
    y = jnp.where(jax.random.bernoulli(key, 0.9, y.shape), y / 0.9, 0)
    return x + y @ layer["narrow"], None


def loss(params, tokens, key):
    def logits(tokens, key):
        x, _ = lax.scan(block, params["embedding"][tokens], (params["layers"], jax.random.split(key, LAYERS)))
        return rms_norm(x, 1.0) @ params["embedding"].T

    log_odds = jax.nn.log_softmax(jax.vmap(logits)(tokens[:, :-1], jax.random.split(key, len(tokens))))
    picked = jnp.take_along_axis(log_odds, tokens[:, 1:, None], axis=-1)[..., 0]
    mask = tokens[:, 1:] != 0
    return -jnp.sum(mask * (0.9 * picked + 0.1 * log_odds.mean(-1))) / mask.sum()


def train_step(params, momentum, tokens, key):
    value, grads = jax.value_and_grad(loss)(params, tokens, key)
    norm = jnp.sqrt(sum(jnp.sum(g**2) for g in jax.tree.leaves(grads)))
    momentum = jax.tree.map(lambda m, g: 0.9 * m + g * jnp.minimum(1.0, 1 / norm), momentum, grads)
    return jax.tree.map(lambda p, m: 0.999 * p - 0.1 * m, params, momentum), momentum, value


def build():
    rng = np.random.default_rng(0)

    def weights(*shape):
        return jnp.asarray(rng.normal(size=shape) / np.sqrt(shape[-2]), jnp.float32)

    shapes = {
        "gain": (WIDTH,),
        "widen": (WIDTH, 2 * INNER),
        "taps": (TAPS, INNER),
        "select": (INNER, 2 * STATE + 4),
        "pace": (4, INNER),
        "log_decay": (INNER, STATE),
        "narrow": (INNER, WIDTH),
    }
    layers = {name: weights(LAYERS, *shape) for name, shape in shapes.items()}
    params = {"embedding": weights(VOCABULARY, WIDTH), "layers": layers}
    tokens = jnp.asarray(rng.integers(VOCABULARY, size=(8, 129)), jnp.int32)
    return jax.jit(train_step), (params, jax.tree.map(jnp.zeros_like, params), tokens, jax.random.key(4))
