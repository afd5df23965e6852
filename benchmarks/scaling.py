"""How jiffy's costs grow: the memory that `remat` saves, and time and memory at ten times the size."""

import time
import timeit
import tracemalloc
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


def reads_in_branches(x):
    return lax.fori_loop(1, x.size, lambda i, t: t + lax.cond(i % 2 == 0, lambda: x[i] ** 2, lambda: x[i - 1]), 0.0)


def attention_megabytes(length):
    def loss(qkv):
        return (jiffy.nn.dot_product_attention(*qkv, is_causal=True) ** 2).sum()

    compiled = jiffy.jit(jiffy.grad(loss)).lower([jnp.ones((1, length, 4, 64))] * 3).compile()
    return compiled.memory_analysis().temp_size_in_bytes / 1e6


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


def repeated_sums(steps):
    def position(x):
        v = jnp.zeros_like(x)
        for _ in range(steps):
            v = v + x
            x = x + v
        return x[0]

    return jiffy.grad(position), jnp.ones(128)


def shuffles(rounds):
    def shuffled(x):
        for _ in range(rounds):
            x = x.reshape(6, 35).T.reshape(10, 21).T.reshape(-1)
        return x

    return shuffled, jnp.arange(210)


def switch_gradient(count):
    branches = [lambda x, k=k: jnp.sin(x * k).sum() for k in range(count)]
    return jiffy.grad(lambda x: lax.switch(x[0].astype(int), branches, x)), jnp.ones(8)


def carried_leaves(count):
    return partial(lax.fori_loop, 0, 1000, lambda _, xs: [x * 0.5 + 1 for x in xs]), [jnp.ones(8)] * count


def split_gradient(pieces):
    return jiffy.grad(lambda x: sum((piece * piece).sum() for piece in jnp.split(x, pieces))), jnp.ones(4 * pieces)


def unrolled_updates(count):
    def updated(x):
        for n in range(count):
            x = x.at[n].set(x[n - 1] * 0.5 + 1)
        return x

    return updated, jnp.ones(count)


def first_call_seconds(make, size):
    def once():
        function, x = make(size)
        return timeit.timeit(partial(jiffy.jit(function), x), number=1)

    return min(once() for _ in range(3))


def chain(steps, x):
    for _ in range(steps):
        x = x * 0.5 + 1
    return x


def eager_branch(steps):
    return lambda x: lax.cond(True, partial(chain, steps), lambda x: x, x).block_until_ready(), jnp.ones(1_000_000)


def eager_checkpoint(steps):
    return jiffy.grad(lambda x: jiffy.checkpoint(partial(chain, steps))(x).sum()), jnp.ones(1_000_000)


def eager_pool_gradient(window):
    return jiffy.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (window,), (1,), "VALID").sum()), jnp.ones(
        100_000
    )


def kept_pieces(count):
    return lambda x: [jnp.split(x + n, [1])[0] for n in range(count)], jnp.ones((1000, 1000))


def peak_megabytes(make, size):
    """Of what Python and NumPy allocate, in a call of the function as it is."""
    function, x = make(size)
    function(x)
    tracemalloc.start()
    function(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compiling_megabytes(make, size):
    function, x = make(size)
    return peak_megabytes(lambda _: (lambda x: jiffy.jit(partial(function))(x), x), size)


def call_seconds_of(make, size):
    function, x = make(size)
    return min(timeit.repeat(partial(function, x), number=1, repeat=3))


COMPILED = {
    repeated_sums: 16,
    shuffles: 15,
    switch_gradient: 30,
    carried_leaves: 100,
    split_gradient: 100,
    unrolled_updates: 100,
}
EAGER = {eager_branch: 10, eager_checkpoint: 10, eager_pool_gradient: 50, kept_pieces: 10}


def report(what, measure, size, unit="s"):
    small, large = measure(size), measure(10 * size)
    print(
        f"{what}: {small:.4g} {unit} at {size:,}, {large:.4g} {unit} at {10 * size:,}: {large / small:.1f}x", flush=True
    )


if __name__ == "__main__":
    jiffy.config.update("jiffy_disk_cache", False)
    plain, saved = activation_bytes(lambda block: block), activation_bytes(jiffy.remat)
    print(f"activations: {plain / 1e6:.0f} MB, with remat {saved / 1e6:.0f} MB: {saved / plain:.2f}x")
    report("a loop that fills slots", partial(call_seconds, fill_slots), 100_000)
    report("its gradient", partial(call_seconds, jiffy.grad(fill_slots)), 100_000)
    report("a gradient that reads in branches", partial(call_seconds, jiffy.grad(reads_in_branches)), 100_000)
    report("temporaries of attention's gradient", attention_megabytes, 2048, "MB")
    report("tracing and compiling unrolled equations", compile_seconds, 10_000)
    for make, size in COMPILED.items():
        report(f"first call of {make.__name__}", partial(first_call_seconds, make), size)
        report("    its memory outside LLVM", partial(compiling_megabytes, make), size, "MB")
    for make, size in EAGER.items():
        report(make.__name__, partial(call_seconds_of, make), size)
        report("    its memory", partial(peak_megabytes, make), size, "MB")
