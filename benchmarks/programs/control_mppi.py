"""Control: a planar quadrotor flies past obstacles by sampling-based model predictive control."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

KIND = "field"
X64 = False
DT, SAMPLES, HORIZON, GRAVITY = 0.04, 512, 25, 9.81


class Craft(NamedTuple):
    position: jax.Array
    velocity: jax.Array
    angle: jax.Array
    spin: jax.Array


def advance(craft, command):
    thrusts = jnp.clip(GRAVITY / 2 + command, 0.0, 9.0)
    up = jnp.stack([-jnp.sin(craft.angle), jnp.cos(craft.angle)])
    drag = 0.1 * jnp.sqrt(craft.velocity @ craft.velocity + 1e-6) * craft.velocity
    velocity = craft.velocity + DT * (thrusts.sum() * up - jnp.array([0.0, GRAVITY]) - drag)
    spin = 0.95 * craft.spin + DT * 4.0 * (thrusts[1] - thrusts[0])
    return Craft(craft.position + DT * velocity, velocity, craft.angle + DT * spin, spin)


def fly(key, craft, target, obstacles):
    def plan_cost(craft, commands):
        def step(craft, command):
            craft = advance(craft, command)
            gaps = jnp.linalg.norm(obstacles[:, :2] - craft.position, axis=1) - obstacles[:, 2]
            cost = jnp.sum((craft.position - target) ** 2) + 0.5 * craft.angle**2 + 0.02 * command @ command
            return craft, cost + 2.0 * jax.nn.softplus(-4 * gaps).sum()

        final, costs = lax.scan(step, craft, commands)
        return costs.mean() + 0.1 * jnp.sum(final.velocity**2)

    def control(carry, key):
        craft, plan = carry
        noise = 0.8 * jax.random.normal(key, (SAMPLES, HORIZON, 2))
        noise = 0.7 * noise + 0.3 * jnp.roll(noise, 1, axis=1)
        costs = jax.vmap(plan_cost, in_axes=(None, 0))(craft, plan + noise)
        weights = jax.nn.softmax(-(costs - costs.min()) / 1.5)
        plan = plan + jnp.einsum("k,ktu->tu", weights, noise)
        craft = advance(craft, plan[0])
        shifted = jnp.roll(plan, -1, axis=0).at[-1].set(0.0)
        return (craft, shifted), (craft.position, plan[0], 1 / jnp.sum(weights**2))

    _, history = lax.scan(control, (craft, jnp.zeros((HORIZON, 2))), jax.random.split(key, 20))
    return history


def build():
    craft = Craft(jnp.zeros(2), jnp.zeros(2), jnp.float32(0.1), jnp.float32(0.0))
    obstacles = jnp.array([[1.0, 0.2, 0.3], [1.6, 1.4, 0.4], [0.2, 1.5, 0.3], [2.5, 0.3, 0.2], [-1.0, 0.5, 0.5]])
    return jax.jit(fly), (jax.random.key(0), craft, jnp.array([2.0, 1.0]), obstacles)
