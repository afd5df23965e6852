"""Sample a spline flow over a Gaussian, and differentiate its divergence from a mixture."""

import distrax
import jax
import jax.numpy as jnp


def divergence(knots, key):
    spline = distrax.Block(distrax.RationalQuadraticSpline(knots, -4.0, 4.0), 1)
    flow = distrax.Transformed(distrax.MultivariateNormalDiag(jnp.zeros(3), jnp.ones(3)), spline)
    modes = distrax.MultivariateNormalDiag(jnp.array([[-1.0] * 3, [1.5] * 3]), jnp.ones((2, 3)))
    target = distrax.MixtureSameFamily(distrax.Categorical(probs=jnp.array([0.3, 0.7])), modes)
    samples, log_density = flow.sample_and_log_prob(seed=key, sample_shape=1024)
    return (log_density - target.log_prob(samples)).mean(), flow.log_prob(samples)


def prepare():
    knots = 0.3 * jax.random.normal(jax.random.key(0), (3, 25))
    step = jax.jit(jax.value_and_grad(divergence, has_aux=True))

    def work():
        (value, log_density), gradient = step(knots, jax.random.key(1))
        return {"divergence": value, "log density": log_density, "gradient": gradient}

    return work
