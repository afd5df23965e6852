"""Entropic transport between two point clouds, and the gradient of its cost by one of them."""

import jax
from ott.geometry import pointcloud
from ott.solvers import linear

jax.config.update("jax_enable_x64", True)


def cost(x, y):
    solution = linear.solve(pointcloud.PointCloud(x, y, epsilon=0.3), threshold=1e-6)
    return solution.reg_ot_cost, solution.matrix


def prepare():
    x, y = jax.random.normal(jax.random.key(0), (200, 3)), 1 + jax.random.normal(jax.random.key(1), (150, 3))
    step = jax.jit(jax.value_and_grad(cost, has_aux=True))

    def work():
        (value, plan), gradient = step(x, y)
        return {"cost": value, "plan": plan, "gradient": gradient}

    return work
