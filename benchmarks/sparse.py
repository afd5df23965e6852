"""Sparse times dense at a million entries: jiffy beside SciPy and JAX. A ratio over 1 means that jiffy is faster.

    python benchmarks/sparse.py [--match RE] [--threads N] [--no-jax] [--cpu-time]

SciPy always has CSR, and one thread: compare with it at `--threads 1`. The three take turns, and each one's best time
counts. Every result is checked against SciPy's in double precision.
"""

import argparse
import itertools
import os
import re
import time
from importlib import import_module

import numpy as np
import scipy.sparse

ENTRIES = 1_000_000
ROUNDS = 5
SECONDS_PER_TURN = 0.02


def scattered(rows, columns):
    generator = np.random.default_rng(0)
    places = generator.integers(rows, size=ENTRIES), generator.integers(columns, size=ENTRIES)
    return scipy.sparse.csr_array((generator.normal(size=ENTRIES), places), shape=(rows, columns))


def stencil(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.csr_array(scipy.sparse.kronsum(line, line))


MATRICES = {
    "random": lambda: scattered(100_000, 100_000),
    "stencil": lambda: stencil(448),
    "long-rows": lambda: scattered(1_000, 100_000),
}
SUMMED_AXES = {"A@x": 1, "A.T@x": 0}


def best_times(functions, clock):
    best = [float("inf")] * len(functions)
    for _, (n, function) in itertools.product(range(ROUNDS), enumerate(functions)):
        deadline = time.perf_counter() + SECONDS_PER_TURN
        while True:
            start = clock()
            function()
            best[n] = min(best[n], clock() - start)
            if time.perf_counter() > deadline:
                break
    return best


def compiled(package, sparse, kind, matrix, product, x):
    """With the matrix as an argument, so that nothing is worked out ahead."""
    args = getattr(sparse, kind).from_scipy_sparse(matrix), package.numpy.asarray(x)
    dot, numbers = getattr(sparse, f"{kind.lower()}_dot_general"), (([SUMMED_AXES[product]], [0]), ([], []))
    function = package.jit(lambda a, x: dot(a, x, dimension_numbers=numbers))
    return lambda: function(*args).block_until_ready()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--match", default="", help="a pattern for the names of the cases")
    parser.add_argument("--threads", type=int, help="jiffy's; use taskset to limit JAX's too")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--no-jax", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    if options.threads:
        os.environ["JIFFY_NUM_THREADS"] = str(options.threads)
    os.environ["JAX_ENABLE_X64"] = str(int(options.dtype in ("float64", "complex128")))
    names = ["jiffy"] if options.no_jax else ["jiffy", "jax"]
    packages = [(import_module(name), import_module(f"{name}.experimental.sparse")) for name in names]
    print(f"{'':32} {'jiffy, ms':>10} {'SciPy':>8} {'' if options.no_jax else 'JAX':>8}")
    for name, make in MATRICES.items():
        matrix = make().astype(options.dtype)
        for width, product, kind in itertools.product((1, 4, 16, 64), SUMMED_AXES, ("BCSR", "BCOO")):
            if not re.search(options.match, case := f"{name} {kind} {product} width={width}"):
                continue
            plain = matrix if product == "A@x" else matrix.T
            shape = (plain.shape[1], width) if width > 1 else plain.shape[1:]
            x = np.random.default_rng(1).normal(size=shape).astype(options.dtype)
            functions = [compiled(*package, kind, matrix, product, x) for package in packages]
            functions.insert(1, lambda plain=plain, x=x: plain @ x)
            exact = plain @ x.astype(np.promote_types(x.dtype, np.float64))
            for function in functions:
                np.testing.assert_allclose(function(), exact, atol=1e-5 * abs(exact).max())
            ours, *others = best_times(functions, time.process_time if options.cpu_time else time.perf_counter)
            print(f"{case:32} {1e3 * ours:10.2f}", *[f"{other / ours:7.2f}x" for other in others], flush=True)


if __name__ == "__main__":
    main()
