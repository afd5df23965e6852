"""Logistic regression by clipped AdamW on a schedule, and by L-BFGS with its line search."""

import jax
import jax.numpy as jnp
import optax

jax.config.update("jax_enable_x64", True)


def prepare():
    x = jax.random.normal(jax.random.key(0), (512, 20))
    y = jax.random.bernoulli(jax.random.key(1), jax.nn.sigmoid(x[:, :3].sum(1)))
    schedule = optax.warmup_cosine_decay_schedule(0.0, 0.1, 10, 100)

    def loss(w):
        return optax.sigmoid_binary_cross_entropy(x @ w, y).mean()

    def minimise(optimiser, steps):
        def step(_, carry):
            w, state = carry
            value, grad = jax.value_and_grad(loss)(w)
            updates, state = optimiser.update(grad, state, w, value=value, grad=grad, value_fn=loss)
            return optax.apply_updates(w, updates), state

        return jax.lax.fori_loop(0, steps, step, (jnp.zeros(20), optimiser.init(jnp.zeros(20))))[0]

    adamw = optax.chain(optax.clip_by_global_norm(0.2), optax.adamw(schedule))
    return jax.jit(lambda: {"adamw": minimise(adamw, 100), "lbfgs": minimise(optax.lbfgs(), 8)})
