"""`transfer_guard` refuses or logs the transfers of a user's data, and nothing else."""

import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

host = np.array([1, 2, 3, 4], np.float32)
x, key, total = jnp.asarray(host), jax.random.key(0), jnp.float32(1)
everywhere = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))
double = jax.jit(lambda v, n=2: v * n, static_argnums=1)

IMPLICIT = [
    "jnp.asarray(host)", "jnp.array([1, 2])", "jnp.asarray(1.0)", "jnp.float32(1)", "jnp.array(host, 'int8')",
    "double(host)", "double(1.0)", "double(v=host)", "jax.jit(lambda t: t['a'])({'a': host})", "x + host", "host * x",
    "x + 1", "2.0 ** x", "jnp.sin(1.0)", "jnp.sin(host)", "jnp.sum(host)", "lax.add(x, host)", "jnp.dot(x, host)",
    "jnp.concatenate([x, host])", "jax.vmap(jnp.sin)(host)", "jax.grad(jnp.sum)(host)", "jax.nn.relu(host)",
    "jnp.where(x > x, x, host)", "double.lower(x).compile()(host)", "x + np.float32(3)",
]  # fmt: skip
EXPLICIT = [
    "jax.device_put(host)", "jax.device_put({'a': 1.0})", "jax.device_put(host, everywhere)",
    "jax.device_put(host) + x", "pickle.loads(pickle.dumps(x)) + x", "jnp.from_dlpack(host) + x",
]  # fmt: skip
NO_TRANSFER = [
    "x + x", "double(x)", "double(x, 1)", "x.sum(0)", "x.mean(0)", "jnp.var(x, 0)", "x.reshape(4, 1)", "x + total",
    "jax.nn.gelu(x)", "jax.nn.softmax(x, 0)", "jax.nn.leaky_relu(x)", "jax.random.normal(key, (2,))", "jnp.arange(3)",
    "jax.random.split(key, 2)", "jnp.asarray(x)", "jnp.array(x)", "x.astype(int)", "jnp.linalg.norm(x, 2)",
    "jax.jit(lambda v: v + host + 1)(x)", "jax.jit(lambda: jnp.asarray(host))()", "jax.eval_shape(double, 1.0)",
    "double.lower(host)", "np.asarray(x)", "float(total)", "jax.device_get(x)", "jax.jit(jax.grad(jnp.sum))(x)",
    "lax.scan(lambda c, v: (c + v + 1, v), total, x)", "jnp.take(x, jnp.arange(2), 0)",
]  # fmt: skip
assert lax and pickle  # The expressions use them.


@pytest.mark.parametrize("guard", [jax.transfer_guard, jax.transfer_guard_host_to_device])
@pytest.mark.parametrize("call", IMPLICIT)
def test_an_implicit_transfer_from_the_host_is_refused(call, guard):
    for _ in range(3):
        eval(call)
    with guard("disallow"), pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device"):
        eval(call)
    with guard("disallow"), jax.transfer_guard("allow"):
        eval(call)


@pytest.mark.parametrize("call", EXPLICIT)
def test_an_explicit_transfer_is_refused_only_on_request(call):
    with jax.transfer_guard("disallow"):
        eval(call)
    with jax.transfer_guard("disallow_explicit"), pytest.raises(jax.errors.JaxRuntimeError, match="host-to-device"):
        eval(call)


@pytest.mark.parametrize("call", NO_TRANSFER)
def test_work_on_the_device_is_allowed(call):
    with jax.transfer_guard("disallow_explicit"):
        eval(call)


def test_transfers_between_devices():
    spread, second = jax.device_put(x, everywhere), jax.devices()[1]
    with jax.transfer_guard_device_to_device("disallow"):
        assert jax.device_put(x, second).device is second and (spread + spread + 1).sum() == 24
        for call in (jnp.add, jax.jit(jnp.add)):
            with pytest.raises(jax.errors.JaxRuntimeError, match="device-to-device"):
                call(spread, x)
    with jax.transfer_guard_device_to_device("disallow_explicit"):
        jax.device_put(x, jax.devices()[0])
        with pytest.raises(jax.errors.JaxRuntimeError, match="device-to-device"):
            jax.device_put(x, second)


def test_logging_names_the_line(capsys):
    with jax.transfer_guard("log"):
        assert (x + host)[0].item() == 2
        jax.device_put(host)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("test_transfer_guards.py:") and "host-to-device transfer of a float32[4]" in line


def test_the_process_wide_setting_and_a_bad_level():
    jax.config.update("jax_transfer_guard", "disallow")
    try:
        with pytest.raises(jax.errors.JaxRuntimeError):
            double(host)
    finally:
        jax.config.update("jax_transfer_guard", None)
    with pytest.raises(ValueError, match="disallow_explicit"), jax.transfer_guard("forbid"):
        pass


def test_the_environment_guards_transfers_from_a_gpu():
    code = """
import jax, numpy as np, pytest
x, y = (jax.jit(lambda: jax.numpy.arange(5000.0))() for _ in range(2))
assert jax.device_get(x)[1] == 1
for read in (np.asarray, lambda y: y.tolist()):
    pytest.raises(jax.errors.JaxRuntimeError, read, y).match("device-to-host")
"""
    env = os.environ | {
        "JAX_TRANSFER_GUARD": "disallow",
        "PYTHONPATH": os.environ["PYTHONPATH_WITH_SIMULATOR"],
        "JAX_PLATFORMS": "gpu",
    }
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
