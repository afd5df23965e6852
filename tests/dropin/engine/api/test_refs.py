"""Mutable arrays. `random_refs.py` nests them in every kind of control flow."""

import copy
import pickle
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import child
from flax import nnx
from jax import lax

MODES = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@MODES
@pytest.mark.parametrize(
    "index", [2, -1, np.s_[1:, ::2], np.s_[..., None, 1], np.array([3, 0]), (np.array([0, 1]), 2), np.eye(4) > 0]
)
def test_an_index_means_what_it_does_in_numpy(wrap, index):
    twin = np.arange(16, dtype="float32").reshape(4, 4)
    ref = jax.new_ref(twin)
    before = wrap(lambda ref: ref.swap(-1, index))(ref)
    np.testing.assert_array_equal(before, twin[index])
    twin[index] = -1
    np.testing.assert_array_equal(ref[...], twin)


@MODES
def test_a_write_out_of_range_is_dropped(wrap):
    ref = jax.new_ref(jnp.zeros(3))
    wrap(lambda n: ref.set(1, n))(7)
    assert ref[...].tolist() == [0, 0, 0]


def test_a_slice_may_start_at_a_traced_place_in_an_array_too():
    x = jnp.arange(12).reshape(2, 6)
    assert jax.jit(lambda n: x[1, jax.ds(n, 2, 2)])(1).tolist() == [7, 9]
    assert jax.jit(lambda n: x.at[..., jax.ds(n, 2)].set(0))(3)[0].tolist() == [0, 1, 2, 0, 0, 5]
    with pytest.raises(IndexError, match="does not fit"):
        x[:, jax.ds(5, 2)]


@MODES
def test_what_was_put_in_or_read_out_never_changes(wrap):
    source, update = jnp.zeros(5000), wrap(lambda ref: ref.addupdate(1, 0))
    ref = jax.new_ref(source)
    seen = []
    for _ in range(3):
        seen += [ref[...], ref[:4000], np.asarray(ref[...])]
        update(ref)
    assert [x[0] for x in [source, *seen]] == [0] * 4 + [1] * 3 + [2] * 3


def in_a_loop(ref):
    lax.fori_loop(0, 9, lambda n, _: lax.cond(n % 2, lambda: ref.set(n, n), lambda: None), None)


@pytest.mark.parametrize(
    "update",
    [
        lambda ref: ref.set(1, 3),
        lambda ref: ref.at[5:].addupdate(2, np.s_[:9]),
        jax.jit(lambda ref: ref.set(1, 3)),
        jax.jit(in_a_loop),
    ],
)
def test_an_update_is_in_place(update):
    ref = jax.new_ref(np.zeros(100_000, "float32"))
    address = ref.unsafe_buffer_pointer()
    for _ in range(3):
        update(ref)
    assert ref.unsafe_buffer_pointer() == address and ref[...].any()


def test_a_loop_keeps_no_second_copy():
    compiled = jax.jit(in_a_loop).lower(jax.new_ref(jnp.zeros(100_000))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4096


def test_a_function_is_traced_once_for_all_refs_of_a_type():
    traces = []
    double = jax.jit(lambda ref: traces.append(ref.set(ref[...] * 2)))
    refs = [jax.new_ref(float(n)) for n in range(3)]
    for ref in refs * 2:
        double(ref)
    assert len(traces) == 1 and [ref[...] for ref in refs] == [0, 4, 8]


def test_tracing_alone_writes_nothing():
    ref = jax.new_ref(1.0)
    for trace in (jax.eval_shape, lambda f: jax.make_jaxpr(f)(), lambda f: jax.jit(f).lower().compile()):
        trace(lambda: ref.addupdate(1))
    assert ref[...] == 1
    program = jax.make_jaxpr(lambda: ref.addupdate(1))()
    jax.core.eval_jaxpr(program.jaxpr, program.consts)
    assert ref[...] == 2


def test_a_callback_that_raises_leaves_the_contents():
    def fail(_):
        raise KeyError

    ref = jax.new_ref(jnp.ones(5000))
    with pytest.raises(Exception):  # noqa: B017
        jax.jit(lambda: (ref.set(2), jax.debug.callback(fail, ref[0])))()
    assert ref[0] == 1


def test_another_thread_sees_a_ref_as_it_is_while_one_traces():
    ref, seen = jax.new_ref(1.0), []

    def step():
        ref[...] += 1
        thread = threading.Thread(target=lambda: seen.append(float(ref[...])))
        thread.start(), thread.join()

    jax.jit(step)()
    assert seen == [1] and ref[...] == 2


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda ref: pickle.loads(pickle.dumps(ref))])
def test_a_copy_is_a_ref_of_its_own(clone):
    ref = jax.new_ref(jnp.arange(3))
    other = clone(ref)
    other[0] = 9
    assert (ref[0], other[...].tolist()) == (0, [9, 1, 2])


@jax.custom_vjp
def logged(log, x):
    return x


logged.defvjp(lambda log, x: (x, log), lambda log, ct: (log.set(ct), ct))


@MODES
@pytest.mark.parametrize("inner", [lambda f: f, jax.jit, jax.checkpoint])
def test_a_backward_rule_writes_to_the_row_that_its_step_had(wrap, inner):
    def loss(x, logs):
        return lax.scan(inner(lambda x, log: (logged(log, x) * 2, None)), x, logs)[0]

    logs = jax.new_ref(jnp.zeros(3))
    assert wrap(jax.grad(inner(loss)))(1.0, logs) == 8 and logs[...].tolist() == [8, 4, 2]


@MODES
def test_a_custom_rule_may_close_over_a_ref(wrap):
    calls, scale = jax.new_ref(0), jax.new_ref(3.0)
    f = jax.custom_jvp(lambda x: (calls.addupdate(1), x * scale[...])[1])
    f.defjvp(lambda xs, ts: (f(*xs), ts[0] * scale[...] * 10))
    assert jax.grad(wrap(f))(1.0) == 30 and calls[...] == 1


@MODES
def test_the_cotangent_of_a_ref_is_that_of_its_earlier_contents(wrap):
    def f(ref, x):
        ref[0] = ref[1] * x
        return ref[...].sum()

    def run(ref, cotangent):
        value, pull_back = jax.vjp(f, ref, 5.0)
        return value, pull_back.with_refs(cotangent, jax.ad.GradValue())(1.0)[1]

    ref, cotangent = jax.new_ref(jnp.array([1.0, 2.0])), jax.new_ref(jnp.array([10.0, 100.0]))
    assert wrap(run)(ref, cotangent) == (12, 22)
    assert (ref[...].tolist(), cotangent[...].tolist()) == ([10, 2], [0, 156])


def test_a_ref_of_constants_stops_gradients():
    ref = jax.new_ref(0.0, kind="no_grad_no_remat")
    assert jax.grad(jax.jit(lambda x, ref: (ref.set(x), x * ref[...])[1]))(3.0, ref) == 3 and ref[...] == 3


def frozen(ref):
    jax.freeze(ref)
    return ref[...]


def escaping(_):
    kept = []
    jax.jit(lambda: kept.append(jax.new_ref(1.0)))()
    return kept[0][...]


@pytest.mark.parametrize(
    "misuse, error, words",
    [
        (lambda ref: jax.jit(lambda: ref)(), ValueError, "cannot be returned"),
        (lambda ref: lax.while_loop(lambda _: False, lambda r: r, ref), ValueError, "carried by a loop"),
        (lambda ref: jax.jit(lambda a, b: None)(ref, ref.at[0]), ValueError, "a and b are the same Ref"),
        (lambda ref: jax.jit(lambda a: a.set(ref[...]))(ref), ValueError, "also closes over"),
        (lambda ref: jax.vmap(lambda a: a.set(ref[0]))(ref), ValueError, "also an argument"),
        (lambda ref: jax.vmap(lambda x: ref.set(x))(jnp.ones(3)), ValueError, "mapped value"),
        (lambda ref: jax.grad(lambda x: (jax.jit(ref.set)(x), x)[1])(1.0), ValueError, "stop_gradient"),
        (lambda ref: jax.jit(lambda: jax.freeze(ref))(), ValueError, "function that made it"),
        (lambda ref: jnp.ones(2) + ref, TypeError, "Ref"),
        (lambda ref: ref.set(1j), ValueError, "without loss"),
        (lambda ref: ref.set(jnp.ones(3)), ValueError, "broadcast"),
        (lambda ref: np.asarray(ref), TypeError, "Read it first"),
        (lambda _: frozen(jax.new_ref(1.0)), ValueError, "frozen"),
        (escaping, jax.errors.UnexpectedTracerError, "has returned"),
    ],
)
def test_a_misuse_is_named_and_loses_nothing(misuse, error, words):
    ref = jax.new_ref(jnp.array([1.0, 2.0]))
    with pytest.raises(error, match=words):
        misuse(ref)
    assert ref[...].tolist() == [1, 2]


def test_a_mutable_variable_of_flax_is_updated_by_calls_and_loops():
    state, traces = nnx.Variable({"steps": 0, "total": jnp.zeros(2)}, hijax=True), []

    @jax.jit
    def step(state, x):
        traces.append(state)
        state["steps"] += 1
        lax.fori_loop(0, 3, lambda n, _: state.__setitem__("total", state["total"] + x), None)

    for x in (1.0, 2.0):
        step(state, x)
    assert (state["steps"], state["total"].tolist(), len(traces)) == (2, [9, 9], 1)
    with pytest.raises(NotImplementedError, match="changing the type"):
        jax.jit(lambda: lax.cond(True, lambda: state.__setitem__("new", 1), lambda: None))()
    jax.jit(lambda state: state.__setitem__("new", 1))(state)
    step(state, 1.0)
    assert (state["steps"], state["new"]) == (3, 1)


@pytest.mark.parametrize("steps, presses, printed", [(2**26, 1, "True"), (2**31 - 1, 2, "lost")])
def test_one_ctrl_c_leaves_a_ref_whole(steps, presses, printed):
    code = f"""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits one that ignores it.
        ref = jax.new_ref(jnp.zeros(4096, "int32"))

        @jax.jit
        def count(steps):
            def step(n, x):
                ref[n % 4096] += 1
                return jnp.sin(x)
            return lax.fori_loop(0, steps, step, 1.0)

        def press():
            for _ in range({presses}):
                time.sleep(0.05)
                os.kill(os.getpid(), signal.SIGINT)

        count(0)
        try:
            threading.Thread(target=press).start()
            while True:
                count({steps})
        except KeyboardInterrupt:
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            try:
                print(int(ref[...].sum()) % {steps} == 0)
            except ValueError as error:
                print("lost" * ("interrupted" in str(error)))
    """
    assert child(code).strip() == printed
