"""One AdamW step of a flax transformer: two blocks of width 64, on 16 sequences of 32 tokens."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState

KIND = "library"
X64 = False
VOCABULARY, WIDTH = 100, 64


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(VOCABULARY, WIDTH)(tokens)
        for _ in range(2):
            # A bias on the keys would have no gradient but rounding error, on which the two sides cannot agree.
            x += nn.MultiHeadAttention(4, use_bias=False)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
            x += nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x))))
        return nn.Dense(VOCABULARY)(nn.LayerNorm()(x))


def build():
    tokens = jnp.asarray(np.random.default_rng(0).integers(0, VOCABULARY, (16, 33)))
    model = Transformer()
    params = model.init(jax.random.key(0), tokens[:, :-1])
    # Adam's usual epsilon would scale the rounding error of a tiny gradient up into a whole step.
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adamw(1e-3, eps=1e-4))

    def step(state, tokens):
        def loss(params):
            logits = state.apply_fn(params, tokens[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        value, grads = jax.value_and_grad(loss)(state.params)
        return state.apply_gradients(grads=grads), value

    return jax.jit(step), (state, tokens)
