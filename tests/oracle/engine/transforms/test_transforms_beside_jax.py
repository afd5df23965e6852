"""Small programs that run on both jiffy and JAX, and must give the same values, types and kinds of error."""

import dataclasses
from functools import partial

import jax as real_jax
import jax.ad_checkpoint
import numpy as np
import pytest

import jiffy
import jiffy.ad_checkpoint

X = np.array([0.3, -1.2, 2.0], np.float32)
M = np.arange(6, dtype=np.float32).reshape(2, 3) / 4 - 0.4
Z = np.array([0.5 + 1j, -0.2 + 0.3j], np.complex64)
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function


def described(library, tree):
    leaves, structure = library.tree.flatten(tree)
    # JAX sometimes hands a Python scalar through untouched, where jiffy gives the weak array that it stands for.
    values = [np.asarray(library.numpy.asarray(x) if type(x) in (int, float) else x) for x in leaves]
    return str(structure), [(x.dtype, x.shape) for x in values], values


def run(function, library):
    return function(library, library.numpy, library.lax)


def types(jax, tree):
    return np.array([f"{t.dtype}{t.shape}{t.weak_type}" for t in map(jax.typeof, jax.tree.leaves(tree))])


@program
def jit_statics_and_keywords(jax, jnp, lax):
    def f(x, n, scale=2.0, *, mode="up"):
        return x[:n] * scale * (1 if mode == "up" else -1)

    by_number, by_name = jax.jit(f, static_argnums=1), jax.jit(f, static_argnames=("n", "mode"))
    return by_number(X, 2), by_number(X, n=1, scale=3), by_name(X, 2, mode="down"), by_name(n=3, x=X)


@program
def jit_negative_static_and_equal_statics(jax, jnp, lax):
    f = jax.jit(lambda x, k: x * k, static_argnums=-1)
    return [f(np.int32(2), k) for k in (1, 1.0, True, 1)]


@program
def jit_weak_types(jax, jnp, lax):
    f = jax.jit(lambda x, y: (x, x * 2, x + y, 1.0, 2, True, np.float64(1)))
    return types(jax, [f(1.0, np.float16(1)), f(1, 2.0), f(np.int8(1), 1j), f(True, 1)])


@program
def jit_methods_and_containers(jax, jnp, lax):
    @partial(jax.tree_util.register_dataclass, data_fields=["w"], meta_fields=["power"])
    @dataclasses.dataclass
    class Model:
        w: object
        power: int

        @jax.jit
        def apply(self, x):
            return {"y": self.w * x**self.power, "none": None, "empty": ()}

        @staticmethod
        @jax.jit
        def double(x):
            return 2 * x

    x = jnp.asarray(X)
    return [Model(x, power).apply(x) for power in (1, 1, 1, 2, 1)], Model.apply(Model(2.0, 1), X), Model(0, 0).double(X)


@program
def jit_closes_over_tracers(jax, jnp, lax):
    def f(y):
        inner = jax.jit(lambda x: x * y)
        return (inner(2.0) + inner(y)).sum()

    return jax.grad(f)(X), jax.vmap(f)(X), jax.jit(f)(X), jax.jit(jax.vmap(jax.grad(f)))(X)


@program
def compile_time_evaluation(jax, jnp, lax):
    @jax.jit
    def f(x):
        with jax.ensure_compile_time_eval():
            n = int(jax.nn.relu(jnp.arange(3)).sum()) + int(jax.jit(lambda k: k - 2)(1))
            slope = float(jax.grad(jnp.sin)(0.0))
            total = int(lax.fori_loop(0, 3, lambda i, s: s + i, 0)) + int(lax.cond(True, lambda: 1, lambda: 2))
            ones = lax.scan(lambda c, _: (c, 1.0), None, length=2)[1].tolist()
            y = x * slope
        return y[:n] * total * sum(ones)

    return f(X)


@program
def shapes_only(jax, jnp, lax):
    big = jax.ShapeDtypeStruct((10**5, 10**5), np.float32)
    result = jax.eval_shape(lambda a, k, *, b: {"p": a @ b, "k": k + 1}, big, 1, b=big)
    _, shape = jax.make_jaxpr(lambda n, x: x[:n], static_argnums=0, return_shape=True)(2, X)
    return np.array([f"{s.shape}{s.dtype}{s.weak_type}" for s in jax.tree.leaves((result, shape))])


@program
def ahead_of_time(jax, jnp, lax):
    f = jax.jit(lambda p, n, *, shift: p["w"] ** n + shift, static_argnums=1)
    compiled = f.lower({"w": jax.ShapeDtypeStruct((3,), np.float32)}, 2, shift=1.0).compile()
    return compiled({"w": X}, shift=3.0)


@program
def gradients_of_pytrees(jax, jnp, lax):
    def f(p, n, x, scale=1.0):
        return scale * n * jnp.sum(p["w"] * x**2), {"x": x, "label": 3}

    p = {"w": X, "unused": M, "none": None}
    both = jax.value_and_grad(f, (2, 0), has_aux=True)(p, 2, X, scale=0.5)
    return both, jax.grad(f, -1, has_aux=True)(p, 2, X), jax.grad(f, [0], has_aux=True)(p, 2, X)


@program
def gradient_types(jax, jnp, lax):
    square, loose = jax.grad(lambda x: x * x), jax.grad(lambda x: (x * np.float32(2)).astype(np.float16))
    return square(np.float16(2)), square(2.0), loose(np.float32(1)), types(jax, [square(2.0), square(np.float32(2))])


@program
def python_control_flow_under_grad(jax, jnp, lax):
    def f(x):
        while x < 10:
            x = x * x if x > 2 else 3 * x
        return x * int(x > 0)

    return jax.grad(f)(1.5), jax.grad(jax.grad(f))(1.5)


@program
def jacobians_of_pytrees(jax, jnp, lax):
    def f(p, y):
        return {"a": p["m"] @ (p["x"] * y), "b": (y**2, jnp.zeros((0, 2)))}, y + 1

    p = {"m": M, "x": X, "empty": np.zeros(0, np.float32)}
    return [jax.jit(t(f, (0, 1), has_aux=True))(p, 2.0) for t in (jax.jacfwd, jax.jacrev, jax.jacobian, jax.hessian)]


@program
def jacobians_of_mixed_precision(jax, jnp, lax):
    def f(a, b):
        return a * 2, (a * b).astype(np.float16)

    return [t(f, (0, 1))(np.float32(2), np.float16(3)) for t in (jax.jacfwd, jax.jacrev)]


@program
def forward_jacobian_with_integer_results(jax, jnp, lax):
    return jax.jacfwd(lambda x: (2 * x, jnp.argmax(x)))(X)


@program
def complex_derivatives(jax, jnp, lax):
    def derivatives(z):
        value, pull = jax.vjp(lambda z: jnp.conj(z) * z**2, z)
        holomorphic = [t(jnp.sin, holomorphic=True)(z) for t in (jax.jacfwd, jax.jacrev, jax.hessian)]
        real = jax.grad(lambda z: jnp.sum(jnp.abs(z) ** 3 + z.imag))(z), jax.jacrev(jnp.angle)(z)
        to_complex = jax.jacfwd(lambda x: jnp.exp(1j * x))(z.real), jax.grad(lambda x: jnp.exp(1j * x).imag)(0.3)
        return pull(value), holomorphic, real, to_complex, jax.grad(lambda z: z**3, holomorphic=True)(z[0])

    return jax.jit(derivatives)(Z)


@program
def integers_have_float0_tangents(jax, jnp, lax):
    def f(x, n):
        return x[n] * n

    none = np.zeros((), jax.dtypes.float0)
    _, pull = jax.vjp(lambda x, n: (x * 2, n + 1), 1.0, 2)
    grad = jax.grad(f, (0, 1), allow_int=True)
    forward = jax.jvp(lambda x, n: (f(x, n), n, x > 0), (jnp.asarray(X), 1), (X, none))
    mapped = jax.vmap(grad, (None, 0))(jnp.asarray(X), np.arange(2))
    return grad(jnp.asarray(X), 2), jax.jit(grad)(X, 2), mapped, forward, pull((1.0, none))


@program
def linear_maps(jax, jnp, lax):
    value, push, aux = jax.linearize(lambda x, y: ({"s": jnp.sin(x) * y, "c": 1.0}, x), X, 2.0, has_aux=True)
    _, pull = jax.vjp(jnp.sin, X)
    through_jit = jax.jit(lambda f, ct: f(ct))(pull, X), jax.jit(lambda x: jax.vjp(jnp.sin, x)[1])(X)(X)
    return value, aux, push(X, 1.0), jax.vmap(push, (0, None))(M, 0.5), through_jit


@program
def transposes(jax, jnp, lax):
    def running(x):
        return lax.scan(lambda c, v: (0.5 * c + v, c), 0.0, x)[1]

    once = jax.linear_transpose(running, X)
    twice = jax.linear_transpose(lambda y: once(y)[0], X)
    pair = jax.linear_transpose(lambda x, unused: M @ x, jax.ShapeDtypeStruct((3,), np.float32), 1.0)(X[:2])
    branch = jax.linear_transpose(lambda x: lax.cond(True, lambda: 2 * x[::-1], lambda: x), X)(X)
    whole, rotated = jax.linear_transpose(lambda n: 3 * n, 1)(2), jax.linear_transpose(lambda z: 1j * z, Z)(Z)
    return once(X), twice(X), pair, branch, whole, rotated


@program
def nested_derivatives_keep_their_perturbations_apart(jax, jnp, lax):
    reverse = jax.grad(lambda x: x * jax.grad(lambda y: x + y)(1.0))(1.0)
    forward = jax.jvp(lambda x: x * jax.jvp(lambda y: x * y, (x,), (1.0,))[1], (3.0,), (1.0,))
    aux = jax.grad(lambda x: jax.grad(lambda y: (y * y, x * y), has_aux=True)(x)[1])(3.0)
    return reverse, forward, aux, jax.grad(lambda x: x * lax.stop_gradient({"a": x})["a"])(3.0)


@program
def custom_jvp_arguments(jax, jnp, lax):
    @partial(jax.custom_jvp, nondiff_argnums=(1,))
    def f(p, act, k=2.0):
        return {"y": act(p["x"]) * k, "n": p["n"] + 1}

    @f.defjvp
    def rule(act, primals, tangents):
        (p, k), (dp, dk) = primals, tangents
        assert dp["n"].dtype == jax.dtypes.float0
        return f(p, act, k), {"y": 10 * dp["x"] + dk, "n": dp["n"]}

    def loss(x, **k):
        return f({"x": x, "n": 1}, jnp.sin, **k)["y"]

    return loss(1.0), jax.grad(loss)(1.0), jax.jit(jax.grad(lambda k: loss(k, k=k)))(1.0)


@program
def custom_jvp_per_argument(jax, jnp, lax):
    f = jax.custom_jvp(lambda x, y, z: x * y * z)
    f.defjvps(lambda t, out, x, y, z: 2 * t * out, None, lambda t, out, x, y, z: t * y)
    return jax.grad(f, (0, 1, 2))(1.0, 2.0, 3.0), jax.grad(f, 1)(1.0, 2.0, 3.0)


@program
def symbolic_zeros(jax, jnp, lax):
    seen, zero = [], jax.custom_derivatives.SymbolicZero
    f, g = jax.custom_jvp(lambda x, y: x * y), jax.custom_vjp(lambda x, y: (x * y, x))

    def rule(primals, tangents):
        seen.extend(type(t) is zero for t in tangents)
        return f(*primals), 7 * tangents[0]

    def forward(x, y):
        seen.extend((x.perturbed, y.perturbed))
        return (x.value * y.value, x.value), y.value

    def backward(y, cotangents):
        seen.extend(type(t) is zero for t in cotangents)
        return 5 * y * cotangents[0], None

    f.defjvp(rule, symbolic_zeros=True)
    g.defvjp(forward, backward, symbolic_zeros=True)
    slopes = [jax.grad(f)(1.0, 2.0), jax.grad(lambda x: g(x, 2.0)[0])(1.0)]
    slopes.append(jax.grad(lambda x: (jax.vmap(f)(x, X) + jax.vmap(g)(x, X)[0]).sum())(X))
    return slopes, np.array(seen)


@program
def custom_vjp_arguments(jax, jnp, lax):
    @partial(jax.custom_vjp, nondiff_argnames=("label",))
    def f(label, p, index, limit=1.0):
        return p["w"][index] * p["b"], index

    def forward(label, p, index, limit):
        return f(label, p, index, limit), (index, limit, None)

    def backward(label, saved, cotangents):
        index, limit, _ = saved
        return {"w": jnp.zeros(3).at[index].set(limit * cotangents[0] * len(label)), "b": None}, None, None

    f.defvjp(forward, backward)
    p, slope = {"w": jnp.asarray(X), "b": 2.0}, jax.grad(lambda p, i: f("abc", p, i, limit=0.5)[0])
    return slope(p, 1), jax.jit(jax.vmap(slope, (None, 0)))(p, np.arange(2))


@program
def custom_rules_close_over_mapped_and_staged_values(jax, jnp, lax):
    def with_jvp(x, y):
        f = jax.custom_jvp(lambda x: x * y)
        f.defjvp(lambda p, t: (f(*p), 3 * y * t[0]))
        return f(x)

    def with_vjp(x, y):
        f = jax.custom_vjp(lambda x: x * y)
        f.defvjp(lambda x: (f(x), y), lambda y, ct: (3 * y * ct,))
        return f(x)

    return [
        (jax.vmap(f, (None, 0))(2.0, X), jax.jit(jax.grad(f))(2.0, 5.0), jax.jit(jax.vmap(jax.grad(f)))(X, X))
        for f in (with_jvp, with_vjp)
    ]


@program
def custom_rules_with_results_that_are_not_mapped(jax, jnp, lax):
    f, g = jax.custom_jvp(lambda x, y: (x * y, 2 * y)), jax.custom_vjp(lambda x, y: (x * y, 2 * y))
    f.defjvp(lambda p, t: (f(*p), (t[0] + t[1], 3 * t[1])))
    g.defvjp(lambda x, y: (g(x, y), None), lambda _, ct: (ct[0], ct[0] + 3 * ct[1]))
    # JAX's slope for `g` differs from that of a loop: see test_differences.py.
    slope = jax.grad(lambda y: sum(map(jnp.sum, jax.vmap(f, (0, None))(X, y))))(1.0)
    return slope, [jax.vmap(h, (0, None))(X, 1.0) for h in (f, g)]


@program
def custom_gradients(jax, jnp, lax):
    @jax.custom_gradient
    def f(x, y):
        return x * y, lambda g: (g * x, 2 * g * y)

    one = jax.custom_gradient(lambda x: (x**2, lambda g: g * x))
    return (
        f(2.0, 3.0),
        jax.jit(jax.vmap(jax.grad(f, (0, 1))))(X, X + 1),
        jax.grad(one)(3.0),
        jax.grad(jax.jit(one))(3.0),
    )


@program
def converted_closures(jax, jnp, lax):
    @partial(jax.custom_vjp, nondiff_argnums=(0,))
    def apply(f, x, *extra):
        return f(x, *extra)

    apply.defvjp(lambda f, *args: (f(*args), args), lambda f, args, ct: jax.vjp(f, *args)[1](2 * ct))

    def loss(x, y):
        converted, extra = jax.closure_convert(lambda x: jnp.sum(x * y * X), x)
        return apply(converted, x, *extra)

    return jax.grad(loss, (0, 1))(2.0, 3.0), jax.grad(jax.jit(loss), (0, 1))(2.0, 3.0)


@program
def checkpoint_with_statics(jax, jnp, lax):
    @partial(jax.checkpoint, static_argnums=(1,))
    def f(x, mode, *, scale):
        return {"y": scale * (jnp.sin(x) if mode == "sin" else x), "n": 1}

    return jax.grad(lambda x: f(x, "sin", scale=x)["y"])(1.0), types(jax, f(1.0, "sin", scale=2))


@program
def scan_forms(jax, jnp, lax):
    def step(carry, x):
        return {"sum": carry["sum"] + x[0] * x[1]}, (carry["sum"], None)

    results = [lax.scan(step, {"sum": 0}, (X, X), reverse=r, unroll=u) for r, u in ((True, 2), (False, True))]
    empty = jax.value_and_grad(lambda c, x: lax.scan(lambda c, x: (c * x, c), c, x)[0], (0, 1))(2.0, X[:0])
    return results, empty, lax.scan(lambda c, _: (c + 1, c), 0, length=3), lax.scan(step, {"sum": 0.0}, (X[:0], X[:0]))


@program
def weak_types_of_loops_and_branches(jax, jnp, lax):
    def results(h, f):
        return [
            lax.scan(lambda c, x: (c + x, c), 0, jnp.ones(2, h.dtype)),
            lax.scan(lambda c, x: (c + 1, 1.0), 0.0, length=2),
            lax.while_loop(lambda c: c < 3, lambda c: c + f, 0),
            lax.while_loop(lambda c: c < 3, lambda c: c + 1, 0),
            lax.fori_loop(0, 3, lambda i, c: c + i, 0),
            lax.fori_loop(np.int8(0), np.int8(3), lambda i, c: c + i, 0),
            lax.cond(f > 0, lambda: 1.0, lambda: 2.0),
            lax.cond(f > 0, lambda: f, lambda: f + 1),
            lax.switch(1, [lambda x: x, lambda x: -x], 1),
        ]

    args = jnp.float16(1), jnp.float32(1)
    return types(jax, results(*args)), types(jax, jax.jit(results)(*args))


@program
def loop_bounds(jax, jnp, lax):
    def total(low, high):
        return lax.fori_loop(low, high, lambda i, s: s + i, 0)

    return total(5, 2), total(-3, 2), jax.jit(total)(5, 2), jax.vmap(total)(np.array([0, 4, -2]), np.array([4, 0, 9]))


@program
def branch_selectors(jax, jnp, lax):
    def pick(i):
        return lax.switch(i, [lambda x: x, lambda x: 2 * x, lambda x: x * x], 3.0)

    def test(p):
        return lax.cond(p, lambda: 1, lambda: 0)

    picks = [pick(i) for i in (-5, 1, 99, np.uint8(200))], jax.vmap(pick)(np.array([-1, 0, 1, 2, 3]))
    return picks, [test(p) for p in (0, 0.5, -2, np.True_)], lax.cond(True, lambda: None, lambda: None)


@program
def mapping_in_batches(jax, jnp, lax):
    xs = np.arange(7, dtype=np.float32)
    return jax.jit(lambda: [lax.map(lambda p: {"y": p[0] * p[1]}, (xs, xs), batch_size=n) for n in (None, 3, 9)])()


@program
def vmap_axes(jax, jnp, lax):
    def f(p, y, *, k):
        return {"a": p["m"] * y + p["s"][0] * k, "b": (p["s"][1], 1.0)}

    axes, p = ({"m": -1, "s": (0, None)}, None), {"m": M, "s": (X, X)}
    results = [jax.vmap(f, axes, out)(p, 2.0, k=X) for out in (0, -1, {"a": 1, "b": None}, {"a": 0, "b": (1, 0)})]
    static = jax.vmap(lambda x, mode: x * len(mode), [0, None])(X, "abc")
    return results, static, jax.vmap(lambda: 1.0, axis_size=2)(), jax.vmap(jnp.sum)(M[:0])


@program
def vmap_named_axes(jax, jnp, lax):
    def f(x):
        looped = lax.fori_loop(0, 2, lambda _, c: c + lax.axis_index("j") + lax.pmean(c, "i"), 0.0)
        chosen = lax.cond(x > 0, lambda: x, lambda: -x)
        return looped, jax.jit(lambda v: v / lax.psum(v, ("i", "j")))(chosen), lax.axis_size("i")

    mapped = jax.vmap(jax.vmap(f, axis_name="j"), axis_name="i")
    return jax.jit(lambda m: (mapped(m), jax.grad(lambda m: (mapped(m)[1] ** 2).sum())(m)))(M)


@program
def keys_in_loops_and_branches(jax, jnp, lax):
    def walk(x, key):
        def step(carry, _):
            x, key = carry
            key, draw = lax.cond(x > 0, lambda k: tuple(jax.random.split(k)), lambda k: (k, k), key)
            return (x * jax.random.uniform(draw, minval=-1), key), None

        return lax.scan(jax.checkpoint(step), (x, key), length=3)[0][0]

    return jax.jit(jax.vmap(jax.grad(walk)))(X, jax.random.split(jax.random.key(0), 3))


@program
def disabled_jit(jax, jnp, lax):
    with jax.disable_jit():
        branchy = jax.jit(lambda x: x if x > 0 else -x)(-2.0)
        scanned = lax.scan(lambda c, x: (c + float(x), {"c": c}), 0.0, X, reverse=True)
        counted = lax.fori_loop(0, 3, lambda i, s: s + [1, 2, 4][i], 0)
        slope = jax.grad(lambda x: lax.while_loop(lambda v: v < 9, lambda v: v * x, x))(2.0)
        return branchy, scanned, counted, slope, lax.cond(True, lambda x: float(x), lambda x: 1 / 0, 1.0)


@program
def x64_switches(jax, jnp, lax):
    f = jax.jit(lambda x: (x + 1.0, jnp.arange(2), lax.fori_loop(0, 2, lambda i, c: c + i, 0)))
    x = jnp.int32(1)
    narrow = [f(x), f(x), f(x)]
    with jax.enable_x64(True):
        wide = [f(x), f(np.float64(1)), jax.grad(jnp.sin)(1.0)]
    return narrow, wide, f(x), f(np.float64(1))


@pytest.mark.parametrize("name", PROGRAMS)
def test_same_result_as_jax(name):
    *ours, values = described(jiffy, run(PROGRAMS[name], jiffy))
    *theirs, expected = described(real_jax, run(PROGRAMS[name], real_jax))
    assert ours == theirs
    for value, wanted in zip(values, expected):
        if value.dtype.kind in "fc":
            np.testing.assert_allclose(value, wanted, rtol=2e-5, atol=1e-6)
        elif value.dtype != jiffy.dtypes.float0:
            assert value.tolist() == wanted.tolist()


def with_jvp(jax, rule):
    f = jax.custom_jvp(lambda x: x)
    f.defjvp(rule)
    return f


def with_vjp(jax, backward, forward=lambda x: (x, None)):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(forward, backward)
    return f


MISTAKES = {
    "assignment": lambda jax, jnp, lax: jnp.ones(2).__setitem__(0, 1),
    "branch on a tracer": lambda jax, jnp, lax: jax.jit(lambda x: 1 if x else 0)(1),
    "branch on an example": lambda jax, jnp, lax: jax.vmap(lambda x: 1 if x else 0)(X),
    "range of a tracer": lambda jax, jnp, lax: jax.jit(lambda n: range(n))(1),
    "float of a tracer": lambda jax, jnp, lax: jax.jit(lambda x: float(x))(1.0),
    "numpy of a tracer": lambda jax, jnp, lax: jax.jit(lambda x: np.sin(x))(1.0),
    "traced mask": lambda jax, jnp, lax: jax.jit(lambda x: x[x > 0])(X),
    "traced shape": lambda jax, jnp, lax: jax.jit(lambda n: jnp.zeros(n))(1),
    "traced slice": lambda jax, jnp, lax: jax.jit(lambda x, n: x[:n])(X, 1),
    "traced arange": lambda jax, jnp, lax: jax.jit(lambda n: jnp.arange(n))(1),
    "traced length": lambda jax, jnp, lax: jax.jit(lambda n: lax.scan(lambda c, _: (c, c), 0, length=n))(1),
    "shapes in a sum": lambda jax, jnp, lax: jnp.ones(2) + jnp.ones(3),
    "ranks in a sum": lambda jax, jnp, lax: jnp.ones((2, 2)) + jnp.ones(3),
    "shapes in a product": lambda jax, jnp, lax: jax.jit(lambda m: m @ m)(M),
    "shapes in a reshape": lambda jax, jnp, lax: jnp.ones(6).reshape(4),
    "shapes in a concatenation": lambda jax, jnp, lax: jnp.concatenate([M, M.T]),
    "unhashable static": lambda jax, jnp, lax: jax.jit(lambda x: 1, static_argnums=0)([1]),
    "array as a static": lambda jax, jnp, lax: jax.jit(lambda x: 1, static_argnums=0)(jnp.ones(2)),
    "unknown static": lambda jax, jnp, lax: jax.jit(lambda x: 1, static_argnames="y"),
    "text argument": lambda jax, jnp, lax: jax.jit(lambda x: 1)("a"),
    "text result": lambda jax, jnp, lax: jax.jit(lambda x: "a")(1),
    "text for eval_shape": lambda jax, jnp, lax: jax.eval_shape(lambda x: 1, "a"),
    "huge integer": lambda jax, jnp, lax: jax.jit(lambda x: x)(2**70),
    "compiled for another shape": lambda jax, jnp, lax: jax.jit(jnp.sin).lower(X).compile()(M),
    "vector grad": lambda jax, jnp, lax: jax.grad(jnp.sin)(X),
    "pair grad": lambda jax, jnp, lax: jax.grad(lambda x: (x, x))(1.0),
    "None grad": lambda jax, jnp, lax: jax.grad(lambda x: None)(1.0),
    "integer input": lambda jax, jnp, lax: jax.grad(jnp.sin)(1),
    "integer output": lambda jax, jnp, lax: jax.grad(lambda x: 1)(1.0),
    "complex output": lambda jax, jnp, lax: jax.grad(jnp.sin)(1j),
    "real holomorphic": lambda jax, jnp, lax: jax.grad(jnp.sin, holomorphic=True)(1.0),
    "complex jacfwd": lambda jax, jnp, lax: jax.jacfwd(jnp.sin)(Z),
    "missing aux": lambda jax, jnp, lax: jax.grad(jnp.sin, has_aux=True)(1.0),
    "argnums too large": lambda jax, jnp, lax: jax.grad(jnp.sin, 1)(1.0),
    "tangent shape": lambda jax, jnp, lax: jax.jvp(jnp.sin, (X,), (M,)),
    "tangent dtype": lambda jax, jnp, lax: jax.jvp(jnp.sin, (1.0,), (1,)),
    "tangent structure": lambda jax, jnp, lax: jax.jvp(jnp.sin, (1.0,), (1.0, 1.0)),
    "cotangent shape": lambda jax, jnp, lax: jax.vjp(jnp.sin, X)[1](M),
    "transpose of a curve": lambda jax, jnp, lax: jax.linear_transpose(jnp.sin, X)(X),
    "jvp rule shape": lambda jax, jnp, lax: jax.grad(with_jvp(jax, lambda p, t: (p[0], X * t[0])))(1.0),
    "jvp rule without a pair": lambda jax, jnp, lax: jax.grad(with_jvp(jax, lambda p, t: t[0]))(1.0),
    "vjp rule without a tuple": lambda jax, jnp, lax: jax.grad(with_vjp(jax, lambda _, ct: (ct, ct)))(1.0),
    "vjp rule shape": lambda jax, jnp, lax: jax.vjp(with_vjp(jax, lambda _, ct: (X,)), 1.0)[1](1.0),
    "jvp of a vjp rule": lambda jax, jnp, lax: jax.jvp(with_vjp(jax, lambda _, ct: (ct,)), (1.0,), (1.0,)),
    "carry dtype": lambda jax, jnp, lax: lax.scan(lambda c, x: (c + x, c), np.int32(0), X),
    "carry shape": lambda jax, jnp, lax: lax.while_loop(lambda c: True, lambda c: c + X, 0.0),
    "carry structure": lambda jax, jnp, lax: lax.fori_loop(0, 2, lambda i, c: [*c], (1, 2)),
    "scan lengths": lambda jax, jnp, lax: lax.scan(lambda c, x: (c, c), 0, (X, M)),
    "scan of nothing": lambda jax, jnp, lax: lax.scan(lambda c, x: (c, c), 0),
    "scan without a pair": lambda jax, jnp, lax: lax.scan(lambda c, x: c, 0, X),
    "vector test": lambda jax, jnp, lax: lax.while_loop(lambda c: c > 0, lambda c: c, X),
    "vector predicate": lambda jax, jnp, lax: lax.cond(X > 0, lambda: 1, lambda: 2),
    "branch dtypes": lambda jax, jnp, lax: lax.cond(True, lambda: np.int32(1), lambda: X[0]),
    "branch structures": lambda jax, jnp, lax: lax.switch(0, [lambda: 1, lambda: (1,)]),
    "float index": lambda jax, jnp, lax: lax.switch(0.5, [lambda: 1, lambda: 2]),
    "vmap sizes": lambda jax, jnp, lax: jax.vmap(jnp.add)(X, M),
    "vmap of a scalar": lambda jax, jnp, lax: jax.vmap(jnp.sin)(1.0),
    "vmap of nothing": lambda jax, jnp, lax: jax.vmap(jnp.sin, None)(X),
    "vmap prefix": lambda jax, jnp, lax: jax.vmap(lambda p: 1, ({"a": 0},))({"b": X}),
    "mapped result": lambda jax, jnp, lax: jax.vmap(jnp.sin, out_axes=None)(X),
    "unbound axis": lambda jax, jnp, lax: jax.vmap(lambda x: lax.psum(x, "i"))(X),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_same_error_type_as_jax_at_the_users_line(name):
    with pytest.raises(Exception) as theirs:  # noqa: B017
        run(MISTAKES[name], real_jax)
    with pytest.raises(Exception) as ours:  # noqa: B017
        run(MISTAKES[name], jiffy)
    assert theirs.type.__name__ in [kind.__name__ for kind in ours.type.__mro__], ours.value
    assert f"test_transforms_beside_jax.py:{MISTAKES[name].__code__.co_firstlineno}" in str(ours.value)


DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 bfloat16 float16 float32 float64 complex64 complex128"


@pytest.mark.parametrize("x64", [False, True])
def test_promotion_table(x64):
    def table(library):
        with library.enable_x64(x64):
            operands = [np.ones((), library.numpy.dtype(name)) for name in DTYPES.split()] + [True, 1, 1.0, 1j]
            sums = library.eval_shape(lambda xs: [[a + b for b in xs] for a in xs], operands)
            return [[(s.dtype, s.weak_type) for s in row] for row in sums]

    assert table(jiffy) == table(real_jax)
