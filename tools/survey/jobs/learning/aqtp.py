"""A matrix product in eight-bit integers, and its straight-through gradient."""

import jax
from aqt.jax.v2 import config


def prepare():
    x, w = jax.random.normal(jax.random.key(0), (2, 128, 128))
    dot_general = config.dot_general_make(8, 8)

    def loss(w):
        product = dot_general(x, w, (((1,), (0,)), ((), ())))
        return (product**2).mean(), product

    step = jax.jit(jax.grad(loss, has_aux=True))
    return lambda: dict(zip(("gradient", "product"), step(w)))
