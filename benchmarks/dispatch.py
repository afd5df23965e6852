"""What a call of a compiled function costs when there is next to nothing to compute, beside JAX.

Each side runs in a process of its own, in turns, and the best round of each counts.
"""

import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

ROUNDS, CALLS = 3, 2000


def cases() -> dict[str, Callable[[], Any]]:
    import jax
    import jax.numpy as jnp
    import numpy as np

    def carried(step: Callable[[Any], Any], state: Any) -> Callable[[], Any]:
        def call() -> Any:
            nonlocal state
            state = step(state)
            return state

        return call

    def nudge(tree: Any) -> Any:
        return jax.tree.map(lambda x: x + 1, tree)

    def leaves() -> dict[str, Any]:
        return {f"w{n}": jnp.full(4, float(n)) for n in range(50)}

    x, on_host = jnp.ones(4), np.ones(4, "f")
    scale, static = jax.jit(lambda x, by: x * by), jax.jit(lambda x, by: x * by, static_argnames="by")
    sizes = itertools.cycle([jnp.ones(n) for n in (4, 5, 6)])
    trees = itertools.cycle([(x, x), [x], {"a": x}])
    plain, ahead = jax.jit(nudge), jax.jit(nudge).lower(x).compile()
    return {
        "plain": lambda: plain(x),
        "donated": carried(jax.jit(nudge, donate_argnums=0), jnp.ones(4)),
        "donated, updated in place": carried(jax.jit(lambda x: x.at[1].add(1), donate_argnums=0), jnp.ones(400)),
        "50 leaves": carried(jax.jit(nudge), leaves()),
        "50 leaves, donated": carried(jax.jit(nudge, donate_argnums=0), leaves()),
        "keyword": lambda: scale(x, by=x),
        "static keyword": lambda: static(x, by=2),
        "Python scalar": lambda: scale(x, 2.0),
        "NumPy array": lambda: scale(x, on_host),
        "alternating shapes": lambda: plain(next(sizes)),
        "alternating structures": lambda: plain(next(trees)),
        "compiled ahead of time": lambda: ahead(x),
    }


def microseconds(call: Callable[[], Any]) -> float:
    import jax

    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(CALLS):
            result = call()
        jax.block_until_ready(result)
        times.append(time.perf_counter() - start)
    return min(times) / CALLS * 1e6


def main() -> None:
    launchers = [sys.executable], [sys.executable, "-m", "jiffy", "run"]
    rounds = [
        [json.loads(subprocess.check_output([*python, __file__, "--one-side"])) for python in launchers]
        for _ in range(ROUNDS)
    ]
    print(f"{'call':28}{'JAX, us':>10}{'jiffy, us':>11}{'ratio':>8}")
    for name in rounds[0][0]:
        theirs, ours = (min(both[side][name] for both in rounds) for side in (0, 1))
        print(f"{name:28}{theirs:10.2f}{ours:11.2f}{theirs / ours:8.1f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps({name: microseconds(call) for name, call in cases().items()}))
    else:
        main()
