"""Options and declarations that programs bring from JAX: each has its effect, or is refused."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from children import child
from jax.experimental import hijax

REFUSED = {
    "jax_debug_key_reuse": True,
    "jax_explicit_x64_dtypes": "allow",
    "jax_error_checking_behavior_nan": "raise",
    "jax_allow_f16_reductions": False,
    "jax_array_garbage_collection_guard": "fatal",
    "jax_auto_pcast": False,
    "jax_cuda_visible_devices": "1",
}


@pytest.mark.parametrize("flag", REFUSED)
def test_a_setting_that_cannot_be_honoured_takes_only_its_default(flag):
    jax.config.update(flag, jax.config.read(flag))
    with pytest.raises(ValueError, match=flag):
        jax.config.update(flag, REFUSED[flag])


def test_key_reuse_checks_are_refused_as_a_context_too():
    for arguments in ((), (True,), ("1",)):
        with pytest.raises(ValueError, match="does not have this check"), jax.debug_key_reuse(*arguments):
            pass


@pytest.mark.parametrize("variable", ["JAX_DEBUG_KEY_REUSE"])
def test_the_environment_cannot_ask_for_one(variable):
    with pytest.raises(AssertionError, match=f"{variable} cannot be"):
        child("", **{variable: "1"})


def test_debug_print_uses_the_print_options_of_its_call(capsys):
    @jax.jit
    def show(x):
        with np.printoptions(precision=1):
            jax.debug.print("{}", x)

    show(jnp.array([0.123]))
    jax.effects_barrier()
    assert capsys.readouterr().out == "[0.1]\n"


def test_loops_that_differ_only_in_print_options_print_differently(capsys):
    for options in ({"precision": 1}, {"precision": 2}, {"formatter": {"float": "<{:.0f}>".format}}):
        with np.printoptions(**options):
            jax.lax.map(lambda row: jax.debug.print("{}", row), jnp.array([[0.123]]))
    assert capsys.readouterr().out.split() == ["[0.1]", "[0.12]", "[<0>]"]


def test_a_named_sharding_on_one_device_keeps_its_spec():
    sharding, b = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], "data"), jax.P("data")), np.float32([1, -2])
    x = jax.device_put(b, sharding)
    assert x.sharding.spec == jax.P("data") and x.device is jax.devices()[0]
    for same in (
        copy.copy(x),
        jax.device_put(x, may_alias=False),
        jnp.asarray(b, device=sharding),
        jax.lax.with_sharding_constraint(b, sharding),
        jax.make_array_from_callback(b.shape, sharding, b.__getitem__),
        jax.make_array_from_process_local_data(sharding, b),
    ):
        assert same.sharding == sharding and same.tolist() == [1, -2]
    assert jax.device_put(x, x.device).sharding == jnp.ones(1).sharding
    assert jax.jit(jnp.abs, donate_argnums=0)(x).tolist() == [1, 2] and x.is_deleted()


def test_hijax_has_the_base_class_that_current_flax_declares():
    class Declared(hijax.VJPHiPrimitive):
        pass

    class WithItsOwnStart(hijax.VJPHiPrimitive):
        def __init__(self):
            pass

    for use in (Declared, WithItsOwnStart()):
        with pytest.raises(NotImplementedError, match="HiPrim"):
            use()
