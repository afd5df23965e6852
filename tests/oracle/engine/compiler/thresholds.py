"""The sizes at which the engine changes its method, read from its own named constants so that none is forgotten."""

import functools
import importlib
import math
import pkgutil

from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.topology.target import Target

FOLDERS = ("compiler", "kernel", "primitives", "llvm", "backends.cpu")


@functools.cache
def thresholds(most):
    """As numbers of elements, up to `most`. A number of bytes counts for floats of both widths."""
    found, named = set(), [*vars(Target).items(), *vars(CpuTarget).items()]
    for folder in FOLDERS:
        package = importlib.import_module(f"jiffy._engine.{folder}")
        for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
            named += [
                (name, value) for name, value in vars(importlib.import_module(module.name)).items() if name.isupper()
            ]
    for name, value in named:
        if type(value) is int:
            found.update((value // 4, value // 8) if "BYTES" in name.upper() else (value,))
    return sorted(size for size in found if 2 <= size <= most)


def near_a_threshold(rng, most):
    return rng.choice(thresholds(most - 1)) + rng.choice((-1, 0, 1))


def shape_at_a_threshold(rng, most):
    """One axis has such a length, or all of them together have such a size."""
    length = near_a_threshold(rng, most)
    shape = [rng.choice((1, 2, 3, 8, 33)) for _ in range(rng.choice((0, 0, 1, 1, 2)))]
    if rng.random() < 0.4:
        shape = [next(factor for factor in (rng.choice((4, 16, 32)), 3, 2, 1) if length % factor == 0)]
        length //= shape[0]
    while length * math.prod(shape) > most:
        shape.pop()
    shape.insert(rng.randint(0, len(shape)), length)
    return tuple(shape)
