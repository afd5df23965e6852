"""Seeded nests of maps, branches, loops and derivatives, in which whatever is not selected is poisoned.

A nest is a function of shared weights `w`, a float `x` and an integer `n`. It is run twice: with `vmap`, `cond` and
`while_loop`, and with Python's `for`, `if` and `while`, which run nothing that is not selected. Only `n` decides, so
rounding changes no decision. A poison is harmless where `live` is 1. Elsewhere it gives NaN, raises, calls back or
never ends.
"""

import collections
import contextlib
import functools
import random

import numpy as np

import jiffy as jax
import jiffy.numpy as jnp
from jiffy import lax
from jiffy.experimental import io_callback

# On both sides of the sizes at which sums turn sparse and at which a shared operand's gradient changes its method.
WEIGHTS = (1, 3, 127, 128, 256, 257, 1024, 1025)
DERIVATIVES = ("none", "reverse", "reverse", "reverse", "forward", "reverse twice", "forward over reverse")


class Python:
    """The plain meaning of each construct."""

    @staticmethod
    def switch(index, branches, x):
        return branches[int(index)](x)

    @staticmethod
    def while_loop(test, body, state):
        while test(state):
            state = body(state)
        return state

    @staticmethod
    def repeat(count, body, x):
        for _ in range(count):
            x = body(x)
        return x

    @staticmethod
    def map(how, f, w, w_is_mapped, xs, ns):
        return jnp.stack([f(w[i] if w_is_mapped else w, xs[i], ns[i]) for i in range(len(xs))])

    @staticmethod
    def wrap(transformation, f):
        return f


class Structured:
    switch, while_loop = staticmethod(lax.switch), staticmethod(lax.while_loop)

    @staticmethod
    def repeat(count, body, x):
        return lax.scan(lambda x, _: (body(x), None), x, length=count)[0]

    @staticmethod
    def map(how, f, w, w_is_mapped, xs, ns):
        if how != "shard_map":
            return getattr(jax, how)(f, in_axes=(0 if w_is_mapped else None, 0, 0))(w, xs, ns)
        mesh, cut = jax.sharding.Mesh(np.array(jax.devices()[: len(xs)]), ("d",)), jax.P("d")
        on_one = lambda w, x, n: f(w[0] if w_is_mapped else w, x[0], n[0])[None]  # noqa: E731
        specs = (cut if w_is_mapped else jax.P(), cut, cut)
        return jax.shard_map(on_one, mesh=mesh, in_specs=specs, out_specs=cut)(w, xs, ns)

    @staticmethod
    def wrap(transformation, f):
        return transformation(f)


def refuse_unless_live(live):
    assert np.all(np.asarray(live) == 1), "A callback got the operand of an example that was not selected."
    return live


@jax.custom_jvp
def with_a_branching_rule(x):
    return jnp.sin(x)


@with_a_branching_rule.defjvp
def _(primals, tangents):
    (x,), (t,) = primals, tangents
    return with_a_branching_rule(x), lax.cond(x > 0, lambda t: t * jnp.cos(x), lambda t: jnp.cos(-x) * t, t)


@jax.custom_vjp
def with_a_rule_that_reads_a_flag(x, live):
    return x


with_a_rule_that_reads_a_flag.defvjp(lambda x, live: (x, live), lambda live, ct: (ct / jnp.sqrt(live), None))


class Nest:
    """Each `make_` method draws its choices, and gives a function of (w, x, n) that makes no more."""

    def __init__(self, seed, way, devices):
        self.rng, self.way, self.calls = random.Random(seed), way, collections.Counter()
        self.derivative = self.rng.choice(DERIVATIVES)
        self.has_devices, self.has_forward_mode = devices, self.derivative != "reverse twice"
        self.checks_bounds = self.rng.random() < 0.1
        self.loops_left = 2 if self.derivative in ("none", "forward") else 1  # Their reverse mode compiles slowly.
        self.function = self.make_map(self.rng.choice((1, 2, 2, 3)))

    def make(self, depth):
        if depth <= 0:
            return self.make_leaf()
        kinds = [self.make_branch] * 4 + [self.make_map, self.make_scan, self.make_wrapped, self.make_sequence]
        kinds += [self.make_loop, self.make_loop, self.make_newton] * (self.loops_left > 0)
        return self.rng.choice(kinds)(depth - 1)

    def make_leaf(self):
        scale = self.rng.uniform(0.5, 1.5)
        return self.rng.choice(
            [
                lambda w, x, n: jnp.sin(x * scale),
                lambda w, x, n: jnp.tanh(w * x * scale).mean(),
                lambda w, x, n: jnp.cos(w) @ jnp.sin(w * scale + x) / w.size,
                lambda w, x, n: jnp.sin(w[n % w.size] * scale + x),
                lambda w, x, n: with_a_branching_rule(x * scale + w[0]),
            ]
        )

    def make_poisoned(self, depth):
        """A function of (w, x, n, whether it was selected)."""
        inner, label, way = self.make(depth), self.rng.random(), self.way

        def record(n):
            self.calls[label, int(n)] += 1

        def endless(w, x, n, live):
            return x * way.while_loop(lambda v: v < 4, lambda v: v * 2, live) / 4

        def raising(w, x, n, live):
            return x * jax.pure_callback(refuse_unless_live, live, live, vmap_method="broadcast_all")

        poisons = [
            lambda w, x, n, live: x * jnp.sqrt(live * (1 + x * x)) / 2,
            lambda w, x, n, live: (w * jnp.log(live * (2 + jnp.sin(x)))).mean(),
            lambda w, x, n, live: jnp.sin(w.mean() + x) / live,
            lambda w, x, n, live: (jax.debug.callback(record, n), x)[1],
            endless,
            raising,
        ]
        if self.checks_bounds:
            poisons = [lambda w, x, n, live: x * w[jnp.int32(1 - live) * w.size]]
        elif self.derivative == "none":
            poisons.append(lambda w, x, n, live: (io_callback(record, None, n), x)[1])
        poison = self.rng.choice(poisons)
        if self.derivative.startswith("reverse") and self.rng.random() < 0.15:
            poison = lambda w, x, n, live: with_a_rule_that_reads_a_flag(jnp.sin(w * x).mean(), live)  # noqa: E731
            self.has_forward_mode = False
        return lambda w, x, n, selected: inner(w, poison(w, x, n, jnp.asarray(selected).astype(x.dtype)), n)

    def make_branch(self, depth):
        branches = [self.make_poisoned(depth if k == 0 else 0) for k in range(self.rng.choice((2, 2, 3)))]
        self.rng.shuffle(branches)
        run = self.rng.choice((1, 1, 2, 100))  # With 100, all the examples choose alike.

        def branch(w, x, n):
            index = n // run % len(branches)
            chosen = [lambda x, f=f, k=k: f(w, x, n, index == k) for k, f in enumerate(branches)]
            return self.way.switch(index, chosen, x)

        return branch

    def make_loop(self, depth):
        self.loops_left -= 1
        step, most = self.make_poisoned(depth), self.rng.choice((2, 3))

        def loop(w, x, n):
            body = lambda s: (s[0] + 1, step(w, s[1], n + s[0], s[0] < n % most))  # noqa: E731
            return self.way.while_loop(lambda s: s[0] < n % most, body, (n * 0, x))[1]

        return loop

    def make_newton(self, depth):
        """Its test reads a norm, which has no slope once the steps have become zero."""
        self.loops_left -= 1
        inner = self.make(depth)

        def newton(w, x, n):
            target = jnp.stack([inner(w, x, n), x])

            def body(state):
                count, v, _ = state
                better = jnp.where(count < n % 3, (v + jnp.sin(target * v)) / 2, v)
                return count + 1, better, jnp.linalg.norm(better - v)

            test = lambda state: (state[0] <= n % 3) & (state[2] >= 0)  # noqa: E731
            return self.way.while_loop(test, body, (n * 0, jnp.cos(target), jnp.ones_like(x)))[1].mean()

        return newton

    def make_scan(self, depth):
        inner = self.make(depth)
        return lambda w, x, n: self.way.repeat(2, lambda x: inner(w, x, n), x)

    def make_sequence(self, depth):
        first, second = self.make(depth), self.make(depth - 1)
        return lambda w, x, n: second(w, first(w, x, n), n + 1)

    def make_wrapped(self, depth):
        saving = functools.partial(jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable)
        return self.way.wrap(self.rng.choice([jax.jit, jax.checkpoint, saving]), self.make(depth))

    def make_map(self, depth):
        how = self.rng.choice(["pmap", "shard_map", "vmap"]) if self.has_devices else "vmap"
        self.has_devices &= how == "vmap"
        size, w_is_mapped, inner = self.rng.choice((1, 2, 3, 3)), self.rng.random() < 0.2, self.make(depth)

        def mapped(w, x, n):
            steps = jnp.arange(size, dtype=n.dtype)
            ws = jnp.sin(w + steps.astype(w.dtype)[:, None]) if w_is_mapped else w
            results = self.way.map(how, inner, ws, w_is_mapped, jnp.sin(x + steps.astype(x.dtype)), n + steps)
            return jnp.sin(results).mean()

        return mapped

    def differentiated(self, derivative, directions):
        def along(gradient):
            return sum(jnp.vdot(g, d) for g, d in zip(gradient, directions))

        def run(w, x, n):
            f = lambda wx: self.function(*wx, n)  # noqa: E731
            if derivative == "none":
                return [f((w, x))]
            if derivative == "forward":
                return list(jax.jvp(f, ((w, x),), (directions,)))
            if derivative == "reverse":
                value, gradient = jax.value_and_grad(f)((w, x))
                return [value, along(gradient), *gradient]
            if derivative == "reverse twice":
                return list(jax.grad(lambda wx: along(jax.grad(f)(wx)))((w, x)))
            return list(jax.jvp(jax.grad(f), ((w, x),), (directions,))[1])

        return run


def check(seed, assert_agree, devices=False):
    rng, numbers = random.Random(-seed), np.random.default_rng(seed)
    dtype, size = (np.float32, np.float64)[seed % 2], rng.choice(WEIGHTS)
    point, directions = ((numbers.uniform(-1, 1, size).astype(dtype), dtype(numbers.uniform(-1, 1))) for _ in "pd")
    plain, nest = Nest(seed, Python, devices), Nest(seed, Structured, devices)
    compiled = jax.jit if rng.random() < 0.7 else lambda f: f
    with jax.enable_x64(dtype is np.float64), jax.check_bounds() if nest.checks_bounds else contextlib.nullcontext():
        args = *map(jnp.asarray, point), jnp.int32(rng.randrange(200))
        expected = plain.differentiated(nest.derivative, directions)(*args)
        assert all(np.isfinite(x).all() for x in expected), "The plain program met a poison."
        assert_agree(compiled(nest.differentiated(nest.derivative, directions))(*args), expected)
        assert nest.calls == plain.calls, f"The callbacks were {nest.calls}, and not {plain.calls}."
        if nest.derivative == "reverse" and nest.has_forward_mode and rng.random() < 0.3:
            assert_agree(compiled(nest.differentiated("forward", directions))(*args), expected[:2])
