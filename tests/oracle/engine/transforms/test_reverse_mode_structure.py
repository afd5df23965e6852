"""What reverse mode stores and reruns: checkpoint policies, `while_loop`, effects, and the lean eager paths."""

import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy.ad_checkpoint import checkpoint_name

policies = jiffy.checkpoint_policies


def layers(x, w):
    first = checkpoint_name(jnp.sin(x @ w), "first")
    second = checkpoint_name(jnp.sin(jnp.einsum("bi,bij->bj", first, jnp.ones((2, 4, 5)))), "second")
    return jnp.sum(jiffy.jit(jnp.sin)(second))


# Besides the inputs, the first layer's values have shape (2, 4) and the second's (2, 5).
@pytest.mark.parametrize(
    ("policy", "first", "second"),
    [
        (None, 0, 0),
        (policies.nothing_saveable, 0, 0),
        (policies.everything_saveable, 1, 2),
        (policies.dots_saveable, 1, 1),
        (policies.dots_with_no_batch_dims_saveable, 1, 0),
        (policies.save_only_these_names("second"), 0, 1),
        (policies.save_any_names_but_these("second"), 1, 0),
        (policies.save_anything_except_these_names("second"), 1, 2),
        (policies.save_from_both_policies(policies.dots_saveable, policies.save_only_these_names("second")), 1, 2),
    ],
)
def test_a_policy_decides_what_is_stored(policy, first, second):
    args = jnp.linspace(0, 1, 6).reshape(2, 3), jnp.linspace(-1, 1, 12).reshape(3, 4)
    _, pull = jiffy.vjp(jiffy.checkpoint(layers, policy=policy), *args)
    shapes = [x.shape for x in jiffy.tree.leaves(pull)]
    assert (shapes.count((2, 4)), shapes.count((2, 5))) == (first, second)
    for found, expected in zip(pull(1.0), jiffy.grad(layers, (0, 1))(*args)):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def temporary_bytes(f, *args):
    return jiffy.jit(f).lower(*args).compile().memory_analysis().temp_size_in_bytes


def test_the_compiler_keeps_a_checkpoints_saving():
    def block(x, w):
        for _ in range(4):
            x = jnp.tanh(x @ w)
        return x

    def network(block):
        return jiffy.grad(lambda w, x: block(block(block(block(x, w), w), w), w).sum())

    args = jnp.ones((32, 32)), jnp.ones((2048, 32))
    assert temporary_bytes(network(jiffy.checkpoint(block)), *args) < 0.7 * temporary_bytes(network(block), *args)


def power(x, n):
    return lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * x), (0, jnp.ones_like(x)))[1]


def test_reverse_while_at_every_depth_of_checkpointing():
    with jiffy.enable_x64(True):
        x, slope = 1.00001, jiffy.jit(jiffy.grad(power))
        for n in (0, 1, 2, 62, 63, 64, 65, 66, 2080, 2081, 50_000, 1_000_000):
            np.testing.assert_allclose(slope(x, n), n * x ** (n - 1), rtol=1e-9)
        counts = np.array([0, 1, 70, 3000])
        np.testing.assert_allclose(jiffy.vmap(slope, (None, 0))(x, counts), counts * x ** (counts - 1.0), rtol=1e-9)
        np.testing.assert_allclose(jiffy.jit(jiffy.grad(slope))(x, 300), 300 * 299 * x**298, rtol=1e-9)


def test_reverse_while_stores_a_bounded_number_of_states():
    x = jnp.ones(1000)
    assert temporary_bytes(jiffy.grad(lambda x, n: power(x, n).sum()), x, 10**6) < 200 * x.nbytes


def test_finished_examples_of_a_mapped_loop_do_not_spoil_the_gradient():
    def shrink(x):
        return lax.while_loop(lambda v: v > 1, lambda v: jnp.sqrt(v - 1), x)

    xs = jnp.array([0.5, 1.25, 30.0])
    expected = [jiffy.grad(shrink)(x) for x in xs]
    np.testing.assert_allclose(jiffy.vmap(jiffy.grad(shrink))(xs), expected, rtol=1e-5)
    np.testing.assert_allclose(jiffy.grad(lambda xs: jiffy.vmap(shrink)(xs).sum())(xs), expected, rtol=1e-5)


def test_an_untaken_branch_does_not_spoil_a_mapped_gradient():
    def root(x):
        return lax.cond(x > 0, jnp.sqrt, lambda x: -x, x)

    xs = jnp.array([-1.0, 4.0])
    assert jiffy.grad(lambda xs: jiffy.vmap(root)(xs).sum())(xs).tolist() == [-1, 0.25]
    assert jiffy.vmap(jiffy.grad(root))(xs).tolist() == [-1, 0.25]


LOOPS = {
    "while": lambda step, x: lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, step(*s)), (0, x))[1],
    "scan": lambda step, x: lax.fori_loop(0, 3, step, x),
    "cond in scan": lambda step, x: lax.fori_loop(0, 5, lambda i, x: lax.cond(i < 3, step, lambda i, x: x, i, x), x),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_reverse_mode_does_not_replay_effects(loop, order):
    seen = []

    def step(i, x):
        jiffy.debug.callback(lambda i, x: seen.append((int(i), float(x))), i, x, ordered=True)
        jiffy.debug.callback(lambda: seen.append("invariant"), ordered=True)
        return x * x

    slope = jiffy.grad(lambda x: loop(step, x))
    assert float(jiffy.jit(slope if order == 1 else jiffy.grad(slope))(2.0)) == (8 * 2**7, 56 * 2**6)[order - 1]
    assert seen == [(0, 2), "invariant", (1, 4), "invariant", (2, 16), "invariant"]


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_an_exception_in_the_backward_pass_stops_the_loop(loop):
    calls = []

    def complain(ct):
        calls.append(float(ct))
        if len(calls) == 2:
            raise ValueError("second step")

    watched = jiffy.custom_vjp(lambda x: x)
    watched.defvjp(lambda x: (x, None), lambda _, ct: (jiffy.debug.callback(complain, ct), (ct,))[1])
    slope = jiffy.jit(jiffy.grad(lambda x: loop(lambda i, x: 2 * watched(x), x)))
    with pytest.raises(Exception, match="second step"):
        slope(1.0)
    assert calls == [2, 4]
    assert float(slope(1.0)) == 8


def test_eager_grad_of_a_branch_records_only_the_taken_side(caplog):
    def f(x):
        return lax.cond(x[0] > 0, jnp.sin, lambda x: jnp.exp(x[:1] * jnp.ones(7)).sum() + x, x)

    with jiffy.log_compiles(True):
        _, pull = jiffy.vjp(f, jnp.ones(2))
        np.testing.assert_allclose(pull(jnp.ones(2))[0], np.cos([1, 1]), rtol=1e-6)
    assert [x.shape for x in jiffy.tree.leaves(pull)] == [(2,)] and not caplog.records


@pytest.mark.parametrize("result", [1.0, np.ones(2), {"a": (2, None)}])
def test_a_custom_jvp_function_gives_arrays_however_it_is_called(result):
    f = jiffy.custom_jvp(lambda x, scale=2.0: (result, scale))
    f.defjvp(lambda primals, tangents: (f(*primals), tangents))
    x = jnp.ones(2)
    found = [f(x), f(x, x[0]), f(np.ones(2)), f(x=x), jiffy.jit(f)(x)]
    assert all(isinstance(leaf, jiffy.Array) for leaf in jiffy.tree.leaves(found))
    assert len({jiffy.tree.structure(each) for each in found}) == 1
