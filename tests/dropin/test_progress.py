"""Progress bars for compiled loops. Loops poll after a fixed amount of work, so nothing here depends on a clock."""

import io
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jiffy import progress

STEPS = 6_000_000


def step(_, x):
    return jnp.sin(x) + 1


def shown(function, *args):
    """The result, and each state of a bar as (label, steps, total)."""
    text = io.StringIO()
    with progress(delay=0, file=text, mininterval=0):
        result = function(*args)
    found = re.findall(r"([\w.]+:\d+): +\d+%\|[^|]*\| (\d+)/(\d+) \[", text.getvalue())
    return result, [(label, int(steps), int(total)) for label, steps, total in found]


LOOPS = {
    "scan": lambda x, n: lax.scan(lambda c, _: (step(0, c), None), x, None, length=STEPS)[0],
    "reversed scan": lambda x, n: lax.scan(lambda c, _: (step(0, c), None), x, None, length=STEPS, reverse=True)[0],
    "fori_loop": lambda x, n: lax.fori_loop(0, STEPS, step, x),
    "traced bound": lambda x, n: lax.fori_loop(0, n, step, x),
    "computed bound": lambda x, n: lax.fori_loop(0, 2 * (n // 2), step, x),
    "in a branch": lambda x, n: lax.cond(n > 0, lambda: lax.fori_loop(0, n, step, x), lambda: x),
    "mapped": lambda x, n: jax.vmap(lambda y: lax.fori_loop(0, n, step, y))(x + jnp.zeros(2)),
    "in a loop without a counter": lambda x, n: lax.while_loop(
        lambda y: y == 1, lambda y: lax.fori_loop(0, n, step, y), x
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_bar_rises_to_the_end_with_the_same_code_and_result(name, caplog):
    function, x = jax.jit(LOOPS[name]), jnp.float32(1)
    expected = function(x, STEPS)
    with jax.log_compiles():
        result, states = shown(function, x, STEPS)
    steps = [n for _, n, _ in states]
    assert np.array_equal(result, expected) and not caplog.records
    assert {total for _, _, total in states} == {STEPS} and states[0][0].startswith("test_progress.py:")
    assert steps == sorted(steps) and len(set(steps)) > 3 and steps[-1] == STEPS


def test_an_eager_loop_has_a_bar():
    assert shown(lax.fori_loop, 0, STEPS, step, 1.0)[1][-1][1:] == (STEPS, STEPS)


def test_an_inner_loop_gets_a_bar_for_each_of_its_runs():
    _, states = shown(lax.fori_loop, 0, 3, lambda _, x: lax.fori_loop(0, STEPS, step, x), 1.0)
    assert sorted({n for _, n, total in states if total == 3}) == [0, 1, 2, 3]
    inner = [n for _, n, total in states if total == STEPS]
    assert sum(later < earlier for earlier, later in zip(inner, inner[1:])) == 2


def test_a_short_loop_shows_nothing_and_nor_does_one_after_the_block(capsys):
    assert shown(lax.fori_loop, 0, 10, step, 1.0)[1] == []
    lax.fori_loop(0, STEPS, step, 1.0)
    assert capsys.readouterr().err == ""


def test_a_loop_that_fails_leaves_its_bar_where_it_stopped():
    def fail():
        raise KeyError

    def failing(i, x):
        lax.cond(i == STEPS // 2, lambda: jax.debug.callback(fail), lambda: None)
        return step(i, x)

    def run():
        with pytest.raises(Exception, match="KeyError"):
            lax.fori_loop(0, STEPS, failing, 1.0)

    assert 0 < shown(run)[1][-1][1] <= STEPS // 2


def test_an_unknown_option_is_refused_at_once():
    with pytest.raises(KeyError, match="colur"), progress(colur="red"):
        pass
