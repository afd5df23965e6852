import gzip
import io
import json
import logging
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy.experimental import io_callback

MODES = pytest.mark.parametrize("mode", [lambda f: f, lambda f: jiffy.jit(f)], ids=["eager", "jit"])


@MODES
def test_pure_callback_takes_and_gives_pytrees(mode):
    def host(pair, *, scale):
        return {"sum": np.add(*pair) * scale, "count": 3}

    def f(x):
        promised = {"sum": x, "count": jiffy.ShapeDtypeStruct((), np.int32)}
        result = jiffy.pure_callback(host, promised, (x + 1, x[::-1]), scale=2.0)
        return result["sum"] + result["count"]

    assert mode(f)(jnp.arange(3.0)).tolist() == [9, 9, 9]


@MODES
@pytest.mark.parametrize(
    "method, shapes",
    [("sequential", [((3,), ())] * 2), ("expand_dims", [((2, 3), (1,))]), ("broadcast_all", [((2, 3), (2,))])],
)
def test_vmap_methods_decide_what_the_callback_sees(mode, method, shapes):
    seen = []

    def host(x, y):
        seen.append((x.shape, y.shape))
        return np.asarray(x) + np.asarray(y)[..., None]

    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    mapped = jiffy.vmap(lambda x: jiffy.pure_callback(host, x, x, 10.0, vmap_method=method), 1)
    assert_array_equal(mode(mapped)(x), x.T + 10)
    assert seen == shapes


def test_a_callback_gets_a_derivative_from_custom_jvp():
    def host_sine(x):
        return jiffy.pure_callback(np.sin, x, x)

    with pytest.raises(ValueError, match="custom_jvp"):
        jiffy.grad(host_sine)(1.0)
    sine = jiffy.custom_jvp(host_sine)
    sine.defjvp(lambda primals, tangents: (sine(*primals), jnp.cos(*primals) * tangents[0]))
    assert_allclose(jiffy.jit(jiffy.grad(sine))(1.0), np.cos(1), rtol=1e-6)


def test_effects_keep_their_order_and_their_values_in_a_loop():
    log = []

    def step(total, x):
        io_callback(log.append, None, total, ordered=True)
        lax.cond(x[0] > 0, lambda: jiffy.debug.callback(log.append, "positive"), lambda: None)
        return total + x, None

    jiffy.jit(lambda xs: lax.scan(step, jnp.zeros(100, int), xs) and None)(np.repeat([[1], [-3], [5]], 100, 1))
    assert [x if isinstance(x, str) else int(x[-1]) for x in log] == [0, "positive", 1, -2, "positive"]


@MODES
def test_an_exception_reaches_the_caller_and_the_function_still_works(mode):
    def host(x):
        if x == 2:
            raise KeyError("no such row")
        return x

    @mode
    def total(count):
        return lax.fori_loop(0, count, lambda i, total: total + jiffy.pure_callback(host, i, i), 0)

    with pytest.raises(jiffy.errors.JaxRuntimeError, match="KeyError: 'no such row'") as raised:
        total(5)
    assert isinstance(raised.value.__cause__, KeyError)
    assert total(2) == 1


@MODES
@pytest.mark.parametrize("result", [np.ones(3, np.float32), np.ones(2, np.int32), (np.ones(2), np.ones(2)), None])
def test_a_result_that_breaks_its_promise_is_an_error(mode, result):
    with pytest.raises(jiffy.errors.JaxRuntimeError, match="promised"):
        mode(lambda x: jiffy.pure_callback(lambda _: result, x, x))(jnp.ones(2))


def test_a_callback_may_compute_with_jiffy_and_carry_keys():
    def draw(key):
        return jiffy.jit(jiffy.random.uniform)(key)

    key = jiffy.random.key(0)
    assert jiffy.jit(lambda key: jiffy.pure_callback(draw, jnp.float32(0), key))(key) == draw(key)


@MODES
def test_print_shows_each_element_once_under_vmap_and_grad(mode, capsys):
    def f(x):
        jiffy.debug.print("{label}: {:.1f} {{}}", x, label="x")
        return x * x

    assert mode(jiffy.vmap(jiffy.grad(f)))(jnp.arange(2.0)).tolist() == [0, 2]
    assert capsys.readouterr().out == "x: 0.0 {}\nx: 1.0 {}\n"


def test_log_and_the_two_step_form(caplog):
    with caplog.at_level(logging.INFO):
        jiffy.debug.log(ordered=True)("100% of {}", jnp.arange(2))
    assert caplog.messages == ["100% of [0 1]"]


@pytest.mark.parametrize(
    "error, message, mistake",
    [
        (ValueError, "f-string", lambda x: jiffy.debug.print("x", x)),
        (TypeError, "format comes first", jiffy.debug.print),
        (NotImplementedError, "vmap_method", lambda x: jiffy.pure_callback(np.sin, x, x)),
        (ValueError, "no order", lambda x: io_callback(print, None, x, ordered=True)),
        (ValueError, "64-bit", lambda x: jiffy.pure_callback(np.sin, np.ones(2), x)),
    ],
)
def test_mistakes_are_explained(error, message, mistake):
    with pytest.raises(error, match=message):
        jiffy.vmap(mistake)(jnp.ones(2))


def test_the_debugger_reads_pytrees_in_every_frame():
    commands, shown = io.StringIO("p state['y'] + 1\nmissing\nu\nouter_x * 100\nw\nc\n"), io.StringIO()

    def inner(x):
        state = {"y": x * 2, "name": "a"}
        jiffy.debug.breakpoint(stdin=commands, stdout=shown)
        return state["y"]

    assert jiffy.jit(lambda outer_x: inner(outer_x + 1))(np.int32(20)) == 42
    for expected in ("Array(43,", "NameError", "Array(2000,", "in inner"):
        assert expected in shown.getvalue()


def test_the_timeline_holds_spans_from_each_thread_as_text(tmp_path):
    name = 'step "1"\n</script>'
    with jiffy.profiler.trace(tmp_path), jiffy.profiler.StepTraceAnnotation(name, step_num=1):
        worker = threading.Thread(target=jiffy.profiler.annotate_function(jiffy.named_call(int), "work"))
        worker.start()
        worker.join()
        with pytest.raises(RuntimeError, match="already"):
            jiffy.profiler.start_trace(tmp_path)
    (path,) = tmp_path.rglob("*.trace.json.gz")
    spans = {e["name"]: e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if e["ph"] == "X"}
    assert spans.keys() == {name, "work", "int"}
    assert spans[name]["args"] == {"step_num": "1"} and spans[name]["dur"] >= spans["work"]["dur"]
    assert spans[name]["tid"] != spans["work"]["tid"]
    with pytest.raises(RuntimeError, match="No profile"):
        jiffy.profiler.stop_trace()
