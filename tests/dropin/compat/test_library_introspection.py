"""What libraries ask about a jitted function: chex reads its signature, and flax's tables count its operations."""

import inspect

import jax
import jax.numpy as jnp
import pytest
from jax import lax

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
    assert jax.jit(f).lower(MATRIX).cost_analysis() == {"flops": flops}
