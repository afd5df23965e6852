"""Register two point clouds by Gauss-Newton steps on SE(3)."""

import jax
import jax.numpy as jnp
import jaxlie


@jax.jit
def register(points, seen):
    def step(pose, _):
        def residuals(twist):
            return (jaxlie.manifold.rplus(pose, twist) @ points - seen).ravel()

        error, jacobian = residuals(jnp.zeros(6)), jax.jacfwd(residuals)(jnp.zeros(6))
        return jaxlie.manifold.rplus(pose, -jnp.linalg.solve(jacobian.T @ jacobian, jacobian.T @ error)), error @ error

    pose, errors = jax.lax.scan(step, jaxlie.SE3.identity(), length=8)
    return {"twist": pose.log(), "matrix": pose.inverse().as_matrix(), "errors": errors}


def prepare():
    points, noise = jax.random.normal(jax.random.key(0), (2, 500, 3))
    seen = jaxlie.SE3.exp(jnp.array([0.5, -1.0, 0.2, 0.3, 0.6, -0.4])) @ points + 0.01 * noise
    return lambda: register(points, seen)
