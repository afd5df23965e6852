"""Seeded sequences of calls to a few jitted functions, with changing signatures, donation and mutation.

Each array has a NumPy twin that nothing writes to. A result must be what the same function gives without `jit`, and
after every step each array that was not itself donated must still equal its twin.
"""

import contextlib
import random

import numpy as np

import jiffy as jax
import jiffy.numpy as jnp

# The longest is large enough for its memory to come from the pool.
SHAPES = ((), (4,), (4,), (4,), (8,), (2, 2), (20_000,))
DTYPES = ("float32", "float32", "float32", "int32")
SETTINGS = (1, 1, 1.0, True, 0.0, -0.0, (1,), (1.0,), (-0.0,), (0.0,), np.float32(1), np.int32(1))


@jax.tree_util.register_pytree_node_class
class Scaled:
    """Passes for its array, but for `sum`."""

    def __init__(self, data, scale):
        self.data, self.scale = data, scale

    def __getattr__(self, name):
        return getattr(self.data, name)

    def sum(self):
        return self.data.sum() * self.scale

    def tree_flatten(self):
        return (self.data, self.scale), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


class Model:
    rate = 1

    def step(self, x, setting):
        setting = setting[0] if type(setting) is tuple else setting
        first = jnp.asarray(jax.tree.leaves(x)[0])
        total = x.sum() if isinstance(x, Scaled) else first.sum()
        updated = first.ravel().at[0].add(self.rate).reshape(first.shape)
        return updated, first, total % 7 * setting, jnp.copysign(1.0, setting)

    __call__ = step


def same(x):
    return x


UNCHANGING = (
    lambda x: x.flatten(),
    lambda x: x.astype(x.dtype, copy=True),
    lambda x: jnp.roll(x, 0),
    lambda x: jax.lax.cond(True, same, same, x),
    lambda x: jax.lax.while_loop(lambda _: False, same, x),
    lambda x: jax.vmap(same)(x) if x.ndim else x.copy(),
    lambda x: jax.checkpoint(same)(x),
    lambda x: jax.vjp(same, x)[0],
)


class Sequence:
    def __init__(self, seed):
        self.rng, self.model, self.arrays, self.exports = random.Random(seed), Model(), [], []
        self.step_jit_again()
        self.step_new_array()

    def keep(self, x):
        self.arrays.append((x, np.array(x)))

    def pick(self):
        return self.arrays[-1 - min(int(self.rng.expovariate(0.7)), len(self.arrays) - 1)][0]

    def step_new_array(self):
        shape = self.rng.choice(SHAPES)
        source = (np.arange(np.prod(shape)).reshape(shape) % self.rng.randint(2, 5)).astype(self.rng.choice(DTYPES))
        self.keep(jnp.asarray(source := np.array(source)))
        source[...] = -1

    def step_jit_again(self):
        self.model.rate += 1
        function = self.rng.choice([self.model.step, self.model])
        self.plain, self.donating = (jax.jit(function, static_argnums=1, donate_argnums=n) for n in ((), 0))
        self.setting = self.rng.choice(SETTINGS)

    def call(self, jitted, x, by_name=False):
        expected = [np.array(y) for y in self.model.step(x, self.setting)]
        results = jitted(x=x, setting=self.setting) if by_name else jitted(x, self.setting)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(np.array(result), wanted, strict=True)
        return results

    def step_warm_then_change(self):
        x = self.pick()
        for _ in range(3):
            self.call(self.plain, x)
        if self.rng.random() < 0.4:
            self.setting = self.rng.choice(SETTINGS)
        other = self.rng.choice([x, x, self.pick(), Scaled(x, 3), [x], {"a": x}, np.array(x), 2, 2.0])
        with jax.enable_x64() if self.rng.random() < 0.1 else contextlib.nullcontext():
            self.call(self.plain, other, by_name=self.rng.random() < 0.1)

    def step_donate(self):
        x = self.pick()
        if self.rng.random() < 0.5:
            x = self.rng.choice(UNCHANGING)(x)
        else:
            self.arrays = [pair for pair in self.arrays if pair[0] is not x]
        for result in self.call(self.donating, x)[: self.rng.randint(1, 2)]:
            self.keep(result)
        assert x.is_deleted()

    def step_export(self):
        exported = self.rng.choice([np.asarray, np.from_dlpack])(self.pick())
        with contextlib.suppress(ValueError):  # Read-only.
            exported[...] = 99
        self.exports.append((exported, exported.copy()))

    def step_enter_with_another_type(self):
        x, other = self.pick(), self.pick()
        total = jax.jit(lambda x: (x + 1).sum())
        converted = self.rng.choice(
            [
                lambda: jax.closure_convert(total, x)[0],
                lambda: total.lower(x).compile(),
                lambda: lambda y: jax.core.eval_jaxpr(jax.make_jaxpr(total)(x).jaxpr, [], y)[0],
            ]
        )()
        if (other.shape, other.dtype) == (x.shape, x.dtype):
            assert converted(other) == (other + 1).sum()
            return
        with contextlib.suppress(TypeError):
            assert converted(other) == (other + 1).sum()


def check(seed):
    sequence = Sequence(seed)
    steps = [getattr(sequence, name) for name in sorted(dir(sequence)) if name.startswith("step_")]
    for _ in range(sequence.rng.randint(3, 9)):
        sequence.rng.choice(steps)()
        for x, twin in sequence.arrays + sequence.exports:
            np.testing.assert_array_equal(np.array(x), twin, "An array changed.", strict=True)
