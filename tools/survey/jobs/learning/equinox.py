"""Fit a GRU with an MLP head, through the filtered transformations."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax


class Model(eqx.Module):
    cell: eqx.nn.GRUCell
    head: eqx.nn.MLP

    def __call__(self, xs):
        last, _ = jax.lax.scan(lambda h, x: (self.cell(x, h), None), jnp.zeros(32), xs)
        return self.head(last)


def prepare():
    keys = jax.random.split(jax.random.key(0), 3)
    start = Model(eqx.nn.GRUCell(3, 32, key=keys[0]), eqx.nn.MLP(32, "scalar", 32, 2, jnp.tanh, key=keys[1]))
    xs = jax.random.normal(keys[2], (64, 16, 3))
    optimiser = optax.sgd(0.05, momentum=0.9)

    @eqx.filter_jit
    def step(model, moments):
        loss, grads = eqx.filter_value_and_grad(lambda m: ((jax.vmap(m)(xs) - xs[:, -1, 0]) ** 2).mean())(model)
        updates, moments = optimiser.update(grads, moments)
        return eqx.apply_updates(model, updates), moments, loss

    def work():
        model, moments = start, optimiser.init(eqx.filter(start, eqx.is_array))
        for _ in range(20):
            model, moments, loss = step(model, moments)
        return {"loss": loss, "model": eqx.filter(model, eqx.is_array)}

    return work
