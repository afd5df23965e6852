"""Control: iterative LQR steers a fleet of cars to their parking places."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "field"
X64 = True
DT, HORIZON, WHEELBASE = 0.05, 60, 2.0


def dynamics(x, u):
    def rate(x):
        heading, speed = x[2], x[3]
        steer = 0.6 * jnp.tanh(u[0])
        return jnp.array([speed * jnp.cos(heading), speed * jnp.sin(heading), speed * jnp.tan(steer) / WHEELBASE, u[1]])

    return x + DT * rate(x + 0.5 * DT * rate(x))


def cost(x, u, goal):
    error = x - goal
    return 0.5 * error @ jnp.diag(jnp.array([1.0, 1.0, 0.5, 0.1])) @ error + 0.5 * jnp.sum(u**2)


def solve(x0, goal):
    def rollout(xs, us, gains, offsets, rate):
        def step(x, inputs):
            x_ref, u_ref, gain, offset = inputs
            u = u_ref + rate * offset + gain @ (x - x_ref)
            return dynamics(x, u), (x, u)

        return lax.scan(step, x0, (xs, us, gains, offsets))

    def backward(value, point):
        vx, vxx = value
        x, u = point
        a, b = jax.jacfwd(dynamics, argnums=(0, 1))(x, u)
        lx, lu = jax.grad(cost, argnums=(0, 1))(x, u, goal)
        qx, qu = lx + a.T @ vx, lu + b.T @ vx
        qxx = jax.hessian(cost, 0)(x, u, goal) + a.T @ vxx @ a
        quu = jax.hessian(cost, 1)(x, u, goal) + b.T @ vxx @ b + 1e-2 * jnp.eye(2)
        qux = b.T @ vxx @ a
        gain, offset = -jnp.linalg.solve(quu, qux), -jnp.linalg.solve(quu, qu)
        vxx = qxx + qux.T @ gain
        return (qx + qux.T @ offset, 0.5 * (vxx + vxx.T)), (gain, offset)

    def improve(i, plan):
        last, (xs, us) = plan
        _, (gains, offsets) = lax.scan(backward, (10 * (last - goal), 10 * jnp.eye(4)), (xs, us), reverse=True)
        return rollout(xs, us, gains, offsets, jnp.where(i < 3, 0.3, 0.6))

    idle = jnp.zeros((HORIZON, 2))
    plan = rollout(jnp.zeros((HORIZON, 4)), idle, jnp.zeros((HORIZON, 2, 4)), idle, 0.0)
    last, (xs, us) = lax.fori_loop(0, 8, improve, plan)
    return us, last, jax.vmap(cost, (0, 0, None))(xs, us, goal).sum()


def build():
    rng = np.random.default_rng(0)
    starts = rng.normal(size=(32, 4)) * [0.5, 0.5, 0.1, 0.1] + [0, 0, 0, 1.5]
    goals = rng.normal(size=(32, 4)) * [0.3, 0.3, 0.05, 0] + [4, 0.5, 0, 0]
    return jax.jit(jax.vmap(solve)), (jnp.asarray(starts), jnp.asarray(goals))
