"""Pass low-rank adapters through an MLP that knows nothing of them, and differentiate."""

import equinox as eqx
import jax
import quax
from quax.examples import lora


def prepare():
    model = lora.loraify(eqx.nn.MLP(32, 4, 64, 2, key=jax.random.key(0)), rank=2, key=jax.random.key(1))
    x = jax.random.normal(jax.random.key(2), (128, 32))
    step = eqx.filter_jit(eqx.filter_value_and_grad(lambda model: (jax.vmap(quax.quaxify(model))(x) ** 2).mean()))
    return lambda: dict(zip(("loss", "gradient"), step(model)))
