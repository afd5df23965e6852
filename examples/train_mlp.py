"""Train a small network to tell two spirals apart. This is ordinary JAX code but for the two imports."""

import time

import jiffy as jax
import jiffy.numpy as jnp

LAYER_SIZES = (2, 64, 64, 1)
STEPS, REPORT_EVERY = 2000, 200
LEARNING_RATE, MOMENTUM = 0.05, 0.9


def spirals(key, count=256):
    turn = jnp.linspace(0.1, 1.0, count)
    labels = jnp.arange(count) % 2
    angle = 3 * jnp.pi * turn + jnp.pi * labels
    points = 2 * turn[:, None] * jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=1)
    return points + 0.03 * jax.random.normal(key, points.shape), labels


def initial_layers(key):
    keys = jax.random.split(key, len(LAYER_SIZES) - 1)
    return [
        {"w": jax.random.normal(key, (inputs, outputs)) * (2 / inputs) ** 0.5, "b": jnp.zeros(outputs)}
        for key, inputs, outputs in zip(keys, LAYER_SIZES, LAYER_SIZES[1:])
    ]


def logits(layers, x):
    for layer in layers[:-1]:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    return (x @ layers[-1]["w"] + layers[-1]["b"])[:, 0]


def cross_entropy(layers, points, labels):
    z = logits(layers, points)
    return jnp.mean(jax.nn.softplus(z) - labels * z)


@jax.jit
def step(layers, velocity, points, labels):
    loss, grads = jax.value_and_grad(cross_entropy)(layers, points, labels)
    velocity = jax.tree.map(lambda v, g: MOMENTUM * v - LEARNING_RATE * g, velocity, grads)
    return jax.tree.map(jnp.add, layers, velocity), velocity, loss


def main():
    data_key, model_key = jax.random.split(jax.random.key(0))
    points, labels = spirals(data_key)
    layers = initial_layers(model_key)
    velocity = jax.tree.map(jnp.zeros_like, layers)

    start = time.perf_counter()
    layers, velocity, loss = step(layers, velocity, points, labels)
    print(f"step {0:4}  loss {float(loss):.4f}  {(time.perf_counter() - start) * 1e3:7.2f} ms, compiling included")

    for done in range(REPORT_EVERY, STEPS + 1, REPORT_EVERY):
        start = time.perf_counter()
        for _ in range(REPORT_EVERY):
            layers, velocity, loss = step(layers, velocity, points, labels)
        print(
            f"step {done:4}  loss {float(loss):.4f}  {(time.perf_counter() - start) * 1e3 / REPORT_EVERY:7.2f} ms/step"
        )

    print(f"accuracy {float(jnp.mean((logits(layers, points) > 0) == labels)):.0%}")


if __name__ == "__main__":
    main()
