"""What libraries ask about a jitted function: chex reads its signature, and flax's tables count its operations."""

import inspect

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

MATRIX = jnp.ones((3, 3))


def test_a_jitted_function_has_a_signature_of_its_own():
    assert str(inspect.signature(jax.jit(lambda x, y=1: x), follow_wrapped=False)) == "(x, y=1)"


@pytest.mark.parametrize(
    "f, flops",
    [
        (lambda a: jnp.tanh(a @ a).sum(), 2 * 27 + 9 + 9),
        (lambda a: lax.conv(a[None, None], a[None, None, :2, :2], (1, 1), "VALID"), 2 * 4 * 4),
        (lambda a: lax.scan(lambda c, _: (c * c, None), a, length=5)[0], 5 * 9),
        (lambda a: lax.switch(a[0, 0].astype(int), [lambda: a * a, lambda: a * a + a]), 1 + 18),
        (lambda a: [a @ a, a.T][1], 0),
    ],
)
def test_cost_analysis_counts_floating_point_operations(f, flops):
    assert jax.jit(f).lower(MATRIX).cost_analysis()["flops"] == flops


def test_a_compiled_function_and_its_device_describe_themselves():
    x = jnp.ones((8, 8))
    compiled = jax.jit(jnp.tanh).lower(x).compile()
    assert compiled.cost_analysis()["bytes accessed"] == 2 * x.nbytes
    assert compiled.input_formats == ((x.format,), {}) and compiled.output_formats == x.format
    device = jax.devices()[0]
    assert device.client.platform_version == "cpu" and device.client.devices()[device.local_hardware_id] is device


def test_an_offloading_policy_stores_what_it_names():
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[], names_which_can_be_offloaded=["h"], offload_src="device", offload_dst="pinned_host"
    )

    def times_computed(name):
        function = jax.checkpoint(lambda x: jnp.cos(checkpoint_name(jnp.tan(x), name)), policy=policy)
        return str(jax.make_jaxpr(jax.grad(function))(1.0)).count("name[")

    assert times_computed("h") < times_computed("other")
