"""How jiffy's costs grow: the memory that `remat` saves, and the time of loops and compiles at ten times the size."""

import time
import timeit
from functools import partial

import numpy as np

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

LAYERS, BLOCK, BATCH, WIDTH = 64, 8, 4096, 128


def activation_bytes(wrap):
    def block(x, weights):
        for w in weights:
            x = jnp.tanh(x @ w)
        return x

    def loss(weights, x):
        for first in range(0, LAYERS, BLOCK):
            x = wrap(block)(x, weights[first : first + BLOCK])
        return jnp.sum(x**2)

    weights, x = [jnp.ones((WIDTH, WIDTH))] * LAYERS, jnp.ones((BATCH, WIDTH))
    return jiffy.jit(jiffy.grad(loss)).lower(weights, x).compile().memory_analysis().temp_size_in_bytes


def fill_slots(x):
    return lax.fori_loop(1, x.size, lambda i, y: y.at[i].set(jnp.sin(y[i - 1]) + x[i]), x).sum()


def call_seconds(function, size):
    call = partial(jiffy.jit(function), jnp.linspace(0, 1, size))
    return min(timeit.repeat(call, number=1, repeat=8))


def compile_seconds(equations):
    """Each step has constants of its own, so that no two pieces of the program are alike."""

    def unrolled(x):
        for a, b in np.random.default_rng(0).uniform(0.5, 1, (equations // 4, 2)).tolist():
            x = jnp.sin(x * a + b) + x
        return x

    start = time.perf_counter()
    jiffy.jit(unrolled).lower(jnp.ones(64)).compile()
    return time.perf_counter() - start


def report(what, seconds, size):
    small, large = seconds(size), seconds(10 * size)
    print(f"{what}: {small:.4g} s at {size:,}, {large:.4g} s at {10 * size:,}: {large / small:.1f}x", flush=True)


if __name__ == "__main__":
    jiffy.config.update("jiffy_disk_cache", False)
    plain, saved = activation_bytes(lambda block: block), activation_bytes(jiffy.remat)
    print(f"activations: {plain / 1e6:.0f} MB, with remat {saved / 1e6:.0f} MB: {saved / plain:.2f}x")
    report("a loop that fills slots", partial(call_seconds, fill_slots), 100_000)
    report("its gradient", partial(call_seconds, jiffy.grad(fill_slots)), 100_000)
    report("tracing and compiling unrolled equations", compile_seconds, 10_000)
