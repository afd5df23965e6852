"""A program is found on disk by its trace, and never mistaken for another."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
from jiffy._engine.backends.cpu import compiling
from jiffy._engine.base import config
from jiffy._engine.core import replaced_rules

pytestmark = pytest.mark.filterwarnings("ignore:.* has been compiled")
X = np.arange(200, dtype=np.float32)


@pytest.fixture
def run(tmp_path):
    """Calls a function as a new process would. `run.compiled` then says whether that took the compiler."""

    def call(function, *args, **options):
        jax.clear_caches()
        with mock.patch.object(compiling, "compile_program", wraps=compiling.compile_program) as compile_program:
            result = jax.jit(function, **options)(*args)
        call.compiled = compile_program.called
        return result

    with config.cache_dir(tmp_path), config.enable_checks(False):
        yield call


USUAL = {
    "loop": lambda x: lax.scan(lambda c, y: (c + y, c), 0.0, x),
    "branch": lambda x: lax.cond(x[1] > 0, jnp.sin, jnp.cos, x),
    "gradient": jax.grad(lambda x: jax.checkpoint(jax.nn.gelu)(jax.nn.relu(x / 99)).sum()),
    "convolution": jax.grad(lambda x: lax.conv(x.reshape(1, 2, 10, 10), jnp.ones((3, 2, 3, 3)), (1, 1), "SAME").max()),
    "pooling": jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2,), (2,), "VALID").sum()),
    "indices": lambda x: x.at[jnp.argsort(-x)[:9]].add(x[jnp.arange(9) ** 2]),
    "transform": lambda x: jnp.fft.rfft(x),
    "random": lambda x: jax.random.normal(jax.random.key(0), x.shape),
    "solve": lambda x: jnp.linalg.solve(x[:196].reshape(14, 14) % 7 + 99 * jnp.eye(14), x[:14]),
    "batched loop": jax.vmap(lambda x: lax.while_loop(lambda y: y > 1, lambda y: y / 2, x)),
    "special": lambda x: jax.scipy.special.gammainc(2.0, x),
}


@pytest.mark.parametrize("function", USUAL.values(), ids=USUAL)
def test_usual_programs_are_found_again(function, run):
    first = run(function, X)
    assert run.compiled
    jax.tree.map(assert_array_equal, run(function, X), first)
    assert not run.compiled


NAN, OTHER_NAN = np.uint32([0x7FC00000, 0x7FC00001]).view(np.float32)
NEARLY_ALIKE = {
    "a number": (lambda x: x * 3, lambda x: x * np.nextafter(np.float32(3), 4)),
    "the sign of zero": (lambda x: x * 0.0, lambda x: x * -0.0),
    "a NaN's bits": (lambda x: jnp.where(x > 0, NAN, x), lambda x: jnp.where(x > 0, OTHER_NAN, x)),
    "a small array": (lambda x: x[:3] * np.float32([1, 2, 3]), lambda x: x[:3] * np.float32([1, 2, 4])),
    "a parameter": (lambda x: x[1:9], lambda x: x[2:10]),
    "a dtype": (lambda x: x.astype("float8_e4m3fn"), lambda x: x.astype("float8_e4m3fnuz")),
    "a mode": tuple(lambda x, m=m: x.at[jnp.int32(x[:2] + 199)].get(mode=m) for m in ("fill", "clip")),
    "the order of operands": (lambda x: x - x[::-1], lambda x: x[::-1] - x),
    "the results": (lambda x: (x + 1, x - 1), lambda x: (x + 1, x - 1)[::-1]),
    "a loop's body": tuple(lambda x, n=n: lax.fori_loop(0, 3, lambda _, y: y + n, x) for n in (1, 2)),
    "a loop's length": tuple(lambda x, n=n: lax.fori_loop(0, n, lambda _, y: y + 1, x) for n in (3, 4)),
    "the sum of a large constant": tuple(lambda x, c=c: x + jnp.asarray(c).sum() for c in (X, X + 1)),
    "an element of one": tuple(lambda x, c=c: x + jnp.asarray(c)[7] for c in (X, X + 1)),
    "whether constants are one": tuple(
        lambda x, a=a, b=b: (x + a) * b for a, b in [(jnp.asarray(X),) * 2, (jnp.asarray(X), jnp.asarray(-X))]
    ),
}


@pytest.mark.parametrize("functions", NEARLY_ALIKE.values(), ids=NEARLY_ALIKE)
def test_programs_that_differ_in_one_thing_get_their_own_code(functions, run):
    def bits(result):
        return [(x.dtype, x.tobytes()) for x in jax.tree.leaves(result)]

    with config.disk_cache(False):
        expected = [bits(run(function, X)) for function in functions]
    assert expected[0] != expected[1]
    assert [bits(run(function, X)) for function in functions * 2] == expected * 2


def test_donation_and_settings_are_in_the_key(run):
    def pick(x):
        return x.at[jnp.int32(x[:2] + 199)].add(1)

    run(pick, X), run(pick, jnp.array(X), donate_argnums=0)
    assert run.compiled
    with config.check_bounds(True), pytest.raises(IndexError):
        run(pick, X)


def test_large_constants_and_callbacks_come_from_the_new_program(run, tmp_path):
    def program(data, factor):
        return lambda x: (jax.pure_callback(lambda y: y * factor, x, x + data), jnp.asarray(data))

    secret = X + 0.123
    run(program(secret, 2), X)
    assert not any(secret.tobytes() in entry.read_bytes() for entry in tmp_path.iterdir())
    assert_array_equal(run(program(-2 * X, 5), X), [-5 * X, -2 * X])
    assert not run.compiled


def test_a_librarys_primitive_is_compiled_each_time(run):
    for factor in (2, 3):
        scale = Primitive("scale")
        scale.def_abstract_eval(lambda x: x)
        mlir.register_lowering(scale, mlir.lower_fun(lambda x, k=factor: x * k, multiple_results=False))
        assert_allclose(run(scale.bind, X), X * factor)


def test_a_replaced_lowering_is_used_and_does_not_keep_other_programs_out(run):
    run(lax.cbrt, X)
    with mock.patch.dict(vars(lax.cbrt_p)), mock.patch.object(replaced_rules, "names", set()):
        for factor in (2, 3):
            mlir.register_lowering(lax.cbrt_p, mlir.lower_fun(lambda x, k=factor: x * k, multiple_results=False))
            assert_array_equal(run(lax.cbrt, X), X * factor)
            run(lax.cos, X)
        assert not run.compiled


def test_a_change_to_jiffy_itself_is_noticed(tmp_path):
    def run(first=""):
        source = f"import jiffy\n{first}\nprint(jiffy.jit(lambda x: jiffy.lax.square(x))(3.0))"
        given = {"PYTHONPATH": str(tmp_path), "JIFFY_CACHE_DIR": str(tmp_path / "cache"), "JAX_ENABLE_CHECKS": "0"}
        return float(subprocess.check_output([sys.executable, "-c", source], env=os.environ | given))

    shutil.copytree(Path(jiffy.__file__).parent, tmp_path / "jiffy")
    rules = tmp_path / "jiffy" / "_engine" / "primitives" / "basic" / "elementwise.py"
    edit = f"open({str(rules)!r}, 'a').write('square.form = square.form._replace(element=lambda x: x + x)')"
    assert [run(), run(edit), run()] == [9, 9, 6]
