"""Train a flax network with optax to tell three spirals apart, and plot what it learned to neural_network.png.

Needs: pip install flax optax tqdm matplotlib
This is an ordinary JAX program. It runs on jiffy after `jiffy shim install`, or under `jiffy run`.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
from flax import nnx
from tqdm import trange

CLASSES, POINTS, STEPS = 3, 600, 200

turn = jnp.linspace(0.1, 1.0, POINTS)
labels = jnp.arange(POINTS) % CLASSES
angle = 2 * jnp.pi * (turn + labels / CLASSES)
points = 2 * turn[:, None] * jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=1)
points += 0.05 * jax.random.normal(jax.random.key(0), points.shape)

rngs = nnx.Rngs(0)
model = nnx.Sequential(
    nnx.Linear(2, 64, rngs=rngs), nnx.gelu, nnx.Linear(64, 64, rngs=rngs), nnx.gelu, nnx.Linear(64, CLASSES, rngs=rngs)
)
optimiser = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)


def cross_entropy(model):
    return optax.softmax_cross_entropy_with_integer_labels(model(points), labels).mean()


@nnx.jit
def step(model, optimiser):
    loss, grads = nnx.value_and_grad(cross_entropy)(model)
    optimiser.update(model, grads)
    return loss


losses = [step(model, optimiser) for _ in trange(STEPS, desc="training")]
print(f"accuracy {(model(points).argmax(axis=1) == labels).mean():.0%}")

x, y = jnp.meshgrid(*2 * [jnp.linspace(-2.2, 2.2, 200)])
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.semilogy(losses)
left.set(xlabel="step", ylabel="cross-entropy")
right.pcolormesh(x, y, model(jnp.stack([x, y], axis=-1)).argmax(axis=-1), alpha=0.25)
right.scatter(*points.T, c=labels, s=8)
right.set(title="predicted class", aspect="equal")
figure.savefig("neural_network.png")
