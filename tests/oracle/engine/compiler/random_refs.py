"""Seeded programs that read and write Refs, inside nests of loops, branches, calls and maps.

The same statements run on NumPy arrays under Python's own control flow. They are analytic, so a complex step gives
their derivative there.
"""

import random

import numpy as np

import jiffy as jax
import jiffy.numpy as jnp
from jiffy import lax

SIDE = 4
PICKS = np.array([2, 0, 2])  # With a repeat, which only `add` may write through.


class Plain:
    sin, copy = staticmethod(np.sin), staticmethod(np.array)

    def view(self, ref, index):
        return ref[(*index, ...)]

    def window(self, start):
        return slice(start, start + 2)

    def add(self, ref, index, value):
        np.add.at(ref, index, value)

    def repeat(self, how, count, body):
        for n in range(count):
            body(n)

    def choose(self, number, branches, refs):
        branches[number](refs)

    def call(self, how, body, refs):
        body(refs)

    def each_row(self, how, body, ref):
        for row in ref:
            body(row)


class Staged:
    sin, copy = staticmethod(jnp.sin), staticmethod(jax.new_ref)

    def view(self, ref, index):
        return ref.at[index]

    def window(self, start):
        return jax.ds(start, 2)

    def add(self, ref, index, value):
        jax.ref.addupdate(ref, index, value)

    def repeat(self, how, count, body):
        if how == "counter":
            done = jax.new_ref(-1)

            def test(_):
                done[...] += 1
                return done[...] < count

            lax.while_loop(test, lambda _: body(done[...]), None)
        else:
            lax.fori_loop(0, count, lambda n, _: body(n), None)

    def choose(self, number, branches, refs):
        lax.switch(number, branches, refs)

    def call(self, how, body, refs):
        transform = jax.checkpoint if "checkpoint" in how else jax.jit
        transform(lambda given: body(given))(refs) if "passing" in how else transform(lambda: body(refs))()

    def each_row(self, how, body, ref):
        jax.vmap(body)(ref) if how == "vmap" else lax.scan(lambda _, row: (None, body(row)), None, ref)


def index_of(r, rank, machine, number, may_repeat=False):
    """`number` may be traced."""
    kinds = [r.randrange(-SIDE, SIDE), number % SIDE, slice(None), slice(1, None, 2), machine.window(number % 3)]
    index = [r.choice(kinds) for _ in range(r.randint(1, rank))]
    return (PICKS, *[slice(None)] * (len(index) - 1)) if may_repeat and r.random() < 0.3 else tuple(index)


def value_of(r, machine, refs, number):
    ref = r.choice(refs)
    return machine.sin(ref[index_of(r, ref.ndim, machine, number, True)].sum() / 4 + r.random())


def run_block(seed, machine, refs, number, depth):
    """Every choice comes from the seed, so that the block is the same each time that it is run or traced."""
    r = random.Random(seed)
    for _ in range(r.randint(1, 3)):
        kind = r.choice(["set", "add", "view", "swap", *["repeat", "choose", "call", "rows", "local"] * (depth > 0)])
        ref, inner = r.choice(refs), r.random()
        index = index_of(r, ref.ndim, machine, number, kind == "add")

        def nested(refs, number=number, inner=inner):
            run_block(inner, machine, refs, number, depth - 1)

        if kind == "set":
            ref[index] = ref[index] * 0.5 + value_of(r, machine, refs, number)
        elif kind == "add":
            machine.add(ref, index, value_of(r, machine, refs, number))
        elif kind == "view":
            machine.view(ref, index)[...] *= value_of(r, machine, refs, number)
        elif kind == "swap":
            before = ref[0] * 1
            ref[0] = ref[number % SIDE]
            ref[number % SIDE] = before
        elif kind == "repeat":
            count = r.choice([0, 1, 3, number % 3])
            machine.repeat(r.choice(["fori", "fori", "counter"]), count, lambda n, f=nested: f(refs, number + n))
        elif kind == "choose":
            branches = [lambda refs, n=n + inner: run_block(n, machine, refs, number, depth - 1) for n in range(2)]
            machine.choose(number % 2, branches, refs)
        elif kind == "call":
            machine.call(r.choice(["jit", "jit passing", "checkpoint", "checkpoint passing"]), nested, refs)
        elif kind == "rows" and ref.ndim == 2:
            machine.each_row(r.choice(["vmap", "scan"]), lambda row, f=nested: f([row]), ref)
        elif kind == "local":
            own = machine.copy(ref[...] * 0.5)
            nested([*refs, own])
            ref[...] += machine.sin(own[...])


def check(seed):
    r, data = random.Random(seed), np.random.default_rng(seed)
    xs, direction = data.uniform(-1, 1, (2, 2, SIDE, SIDE))
    number, weights = r.randrange(6), data.uniform(-1, 1, xs.shape)

    def expected(xs, number=number):
        refs = [np.array(x) for x in xs]
        run_block(seed, Plain(), refs, number, 3)
        return np.stack(refs)

    def mutate(refs, number):
        run_block(seed, Staged(), refs, number, 3)

    def pure(xs, number=number):
        mutate(refs := [jax.new_ref(x) for x in xs], number)
        return jnp.stack([jax.freeze(ref) for ref in refs])

    def close(found, wanted):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)

    with jax.enable_x64():
        mode, slope = r.choice(["eager", "jit", "closure", "vmap", "jvp", "grad"]), expected(xs + 1e-20j * direction)
        refs, maybe_jit = [jax.new_ref(x) for x in xs], r.choice([jax.jit, lambda f: f])
        if mode == "vmap":
            found = maybe_jit(jax.vmap(pure, (None, 0)))(xs, jnp.arange(3) + number)
            close(found, [expected(xs, number + n) for n in range(3)])
        elif mode == "jvp":
            tangents = [jax.new_ref(x) for x in direction]
            maybe_jit(lambda a, b, n: jax.jvp(lambda refs: mutate(refs, n), (a,), (b,)))(refs, tangents, number)
            close([[ref[...] for ref in each] for each in (refs, tangents)], [slope.real, slope.imag * 1e20])
        elif mode == "grad":
            gradient = maybe_jit(jax.grad(lambda xs, n: (pure(xs, n) * weights).sum()))(xs, number)
            close((gradient * direction).sum(), (slope.imag * 1e20 * weights).sum())
        else:
            step = {"eager": mutate, "jit": jax.jit(mutate)}.get(mode)
            closure, earlier = jax.jit(lambda n: mutate(refs, n)), refs[0][...]
            for _ in range(3):
                step(refs, number) if step else closure(number)
            close([ref[...] for ref in refs], expected(expected(expected(xs))))
            close(earlier, xs[0])
