"""Once a signature has a plan, its calls look nothing up, and give what the first call gave."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import child

from jiffy._engine.api.compiling import call_plans


@pytest.fixture
def slow_calls(monkeypatch):
    calls, slow = [], call_plans.Dispatcher._run_and_remember
    monkeypatch.setattr(call_plans.Dispatcher, "_run_and_remember", lambda *args: calls.append(1) or slow(*args))
    return calls


def total(*args, **kwargs):
    return sum(jnp.sum(leaf) for leaf in jax.tree.leaves((args, kwargs))) + jnp.arange(2)


def ones(size=3):
    return jnp.ones(size)


# Options, and for each call in a cycle its arguments.
CYCLES = {
    "donated": ({"donate_argnums": 0}, lambda: [((ones(),), {})]),
    "donated by name": ({"donate_argnames": "x"}, lambda: [((), {"x": ones(), "y": ones()})]),
    "keywords": ({}, lambda: [((ones(),), {"b": ones(), "a": ones(2)})]),
    "scalars": ({}, lambda: [((ones(), scalar), {}) for scalar in (2, 2.5, True, 1j, np.float32(3))]),
    "NumPy arrays": ({}, lambda: [((np.arange(6.0)[::2],), {}), ((np.ones((2, 3), order="F"),), {})]),
    "shapes": ({}, lambda: [((ones(size),), {}) for size in range(12)]),
    "structures": ({}, lambda: [((tree,), {}) for tree in (ones(), [ones()], (ones(), ones()), {"a": 1.0}, None)]),
    "static values": ({"static_argnums": 1}, lambda: [((ones(), n), {}) for n in (1, 1.0, 2)]),
}


@pytest.mark.parametrize("kind", CYCLES)
def test_calls_go_by_plan(kind, slow_calls):
    (options, cycle), counts = CYCLES[kind], []
    jitted = jax.jit(lambda *args, **kwargs: total(*args, **kwargs), **options)
    for _ in range(4):
        for args, kwargs in cycle():
            expected, found = total(*args, **kwargs), jitted(*args, **kwargs)
            assert found.dtype == expected.dtype and (found == expected).all()
            assert not kind.startswith("donated") or (args or [kwargs["x"]])[0].is_deleted()
        counts.append(len(slow_calls))
    assert counts[1] == counts[3]


def test_a_function_compiled_ahead_of_time_has_plans_and_still_checks(slow_calls):
    compiled = jax.jit(lambda x: x + 1).lower(ones()).compile()
    assert all(compiled(ones())[0] == 2 for _ in range(5)) and len(slow_calls) == 2
    with pytest.raises(TypeError, match="compiled as"):
        compiled(ones(4))


def test_more_structures_than_are_tried_still_give_their_own_results():
    jitted = jax.jit(total)
    for count in itertools.chain(*[range(1, 2 * call_plans.LAYOUTS_TRIED)] * 3):
        assert jitted([ones()] * count)[0] == 3 * count


def test_a_container_is_not_taken_for_the_scalar_that_stood_there():
    @jax.tree_util.register_static
    class Two:
        def __jax_array__(self):
            return jnp.asarray(2.0)

    jitted = jax.jit(lambda x: jnp.zeros(()) if isinstance(x, Two) else x)
    assert [jitted(x) for x in (2.0, 2.0, 2.0, Two())] == [2, 2, 2, 0]


def test_a_planned_donation_overwrites_only_memory_that_nothing_shares():
    step, x = jax.jit(lambda x, y: x.at[0].add(y[0]), donate_argnums=0), ones(1000)
    for _ in range(4):
        address, x = x.unsafe_buffer_pointer(), step(x, ones(1000))
        assert x.unsafe_buffer_pointer() == address
    view, x = np.asarray(x), step(x, ones(1000))
    assert view[0] == 5 and x[0] == 6
    assert step(x, x)[0] == 12 and x.is_deleted()
    with pytest.raises(RuntimeError, match="deleted"):
        step(x, ones(1000))


def test_placing_one_array_changes_nothing_for_the_others():
    code = """
    step = jax.jit(lambda x: x.at[0].add(1), donate_argnums=0)
    elsewhere = jax.device_put(jnp.ones(1000), jax.devices()[1]) + 1
    with jax.transfer_guard("log"):
        pass
    for x in (jnp.ones(1000) + 1, elsewhere):
        device = x.device
        for _ in range(4):
            address, x = x.unsafe_buffer_pointer(), step(x)
            assert x.unsafe_buffer_pointer() == address and x.device is device
        assert x[0] == 6
    with jax.default_device(jax.devices()[1]):
        assert step(jnp.ones(1000)).device is jax.devices()[1]
    """
    child(code, devices=2)
