"""Physics: the gradient of a hanging cloth's final shape with respect to its springs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "field"
X64 = False
SIDE, DT = 24, 4e-3


def mesh():
    index = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
    pairs = [
        (index[:-1], index[1:]),
        (index[:, :-1], index[:, 1:]),
        (index[:-1, :-1], index[1:, 1:]),
        (index[1:, :-1], index[:-1, 1:]),
    ]
    edges = np.concatenate([np.stack([a.ravel(), b.ravel()], 1) for a, b in pairs])
    u, v = np.meshgrid(np.linspace(0, 1, SIDE), np.linspace(0, 1, SIDE))
    points = np.stack([u.ravel(), v.ravel(), 0.05 * np.sin(3 * u.ravel())], 1)
    return points.astype(np.float32), edges.astype(np.int32)


def build():
    points, edges = mesh()
    rest = jnp.asarray(np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1))
    pinned = jnp.array([0, SIDE - 1, SIDE * (SIDE - 1), SIDE * SIDE - 1])
    ball, radius = jnp.array([0.5, 0.5, -0.4]), 0.3

    def energy(x, stiffness):
        lengths = jnp.linalg.norm(x[edges[:, 0]] - x[edges[:, 1]], axis=-1)
        depth = jax.nn.softplus(40 * (radius - jnp.linalg.norm(x - ball, axis=-1))) / 40
        return 0.5 * jnp.sum(stiffness * (lengths - rest) ** 2) + 200 * jnp.sum(depth**2) + 9.81 * x[:, 2].sum()

    def loss(params, x0):
        stiffness = 2000 * jnp.exp(params["log_stiffness"])

        def step(state, t):
            x, v = state
            wind = params["wind"] * jnp.sin(6 * t + 4 * x[:, :1])
            v = 0.98 * v + DT * (wind - jax.grad(energy)(x, stiffness))
            v = v.at[pinned].set(0.0)
            return (x + DT * v, v), 0.5 * jnp.mean(v**2)

        @jax.checkpoint
        def frame(state, times):
            state, kinetic = lax.scan(step, state, times)
            return state, kinetic[-1]

        (x, _), kinetic = lax.scan(frame, (x0, jnp.zeros_like(x0)), DT * jnp.arange(100).reshape(10, 10))
        height = x[:, 2].reshape(SIDE, SIDE)
        return jnp.mean((height + 0.05) ** 2) + jnp.mean(jnp.diff(height, n=2, axis=0) ** 2), kinetic

    params = {"log_stiffness": jnp.zeros(len(edges)), "wind": jnp.array([0.5, 0.2, 1.0])}
    return jax.jit(jax.value_and_grad(loss, has_aux=True)), (params, jnp.asarray(points))
