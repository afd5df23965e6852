"""Quantise an MLP's weights to eight bits after training, and run it."""

import jax
import qwix
from flax import nnx


class Mlp(nnx.Module):
    def __init__(self, rngs):
        self.first, self.second = nnx.Linear(64, 128, rngs=rngs), nnx.Linear(128, 8, rngs=rngs)

    def __call__(self, x):
        return self.second(nnx.gelu(self.first(x)))


def prepare():
    x = jax.random.normal(jax.random.key(0), (128, 64))
    rule = qwix.QuantizationRule(module_path=".*", weight_qtype="int8")
    model = qwix.quantize_model(Mlp(nnx.Rngs(0)), qwix.PtqProvider([rule]), x)
    apply = nnx.jit(lambda model, x: model(x))
    return lambda: {"output": apply(model, x), "weights": nnx.state(model, nnx.Param)}
