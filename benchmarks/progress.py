"""What a progress bar costs: a loop's time with one over its time without. The two take turns, and the best counts."""

import io
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jiffy as jax
import jiffy.numpy as jnp

ROUNDS = 7
# The step, its state, and enough steps for about half a second.
LOOPS = {
    "one multiply-add": (lambda x: x * 0.5 + 1, jnp.ones(()), 400_000_000),
    "a sine of 100 elements": (lambda x: jnp.sin(x) + 1, jnp.ones(100), 5_000_000),
    "a product of 256 by 256": (lambda x: jnp.tanh(x @ x), jnp.ones((256, 256)), 2_000),
}


def seconds(run: Callable[[], Any], around: AbstractContextManager[None]) -> float:
    with around:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start


def ratio(step: Callable[[Any], Any], state: Any, steps: int) -> float:
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, steps, lambda _, x: step(x), x))
    times = [
        [seconds(lambda: loop(state), each) for each in (nullcontext(), jax.progress(delay=0, file=io.StringIO()))]
        for _ in range(ROUNDS)
    ]
    without, with_bar = map(min, zip(*times))
    return with_bar / without


if __name__ == "__main__":
    for name, case in LOOPS.items():
        print(f"{name:28}{ratio(*case):.3f}")
