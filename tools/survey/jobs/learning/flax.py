"""Train a transformer block, written with nnx, to predict the next token."""

import jax
import optax
from flax import nnx


class Block(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(32, 64, rngs=rngs)
        self.norm = nnx.LayerNorm(64, rngs=rngs)
        self.attend = nnx.MultiHeadAttention(4, 64, decode=False, rngs=rngs)
        self.widen, self.read = nnx.Linear(64, 128, rngs=rngs), nnx.Linear(128, 32, rngs=rngs)

    def __call__(self, tokens):
        h = self.embed(tokens)
        h += self.attend(self.norm(h), mask=nnx.make_causal_mask(tokens))
        return self.read(nnx.gelu(self.widen(h)))


@nnx.jit
def step(model, optimiser, tokens):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(tokens[:, :-1]), tokens[:, 1:]).mean()

    value, grads = nnx.value_and_grad(loss)(model)
    optimiser.update(model, grads)
    return value


def prepare():
    tokens = jax.random.randint(jax.random.key(0), (16, 33), 0, 32)
    model = Block(nnx.Rngs(0))
    optimiser = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    return lambda: {"losses": [step(model, optimiser, tokens) for _ in range(10)], "logits": model(tokens[:2])}
