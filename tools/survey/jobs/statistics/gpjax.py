"""Fit a Gaussian process's hyperparameters to 200 points, and predict."""

import gpjax as gpx
import jax
import jax.numpy as jnp
import optax

jax.config.update("jax_enable_x64", True)


def objective(posterior, data):
    return -gpx.objectives.conjugate_mll(posterior, data)


def prepare():
    x = jnp.linspace(-3, 3, 200)[:, None]
    data = gpx.Dataset(x, jnp.sin(2 * x) + 0.1 * jax.random.normal(jax.random.key(0), x.shape))
    prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Zero(), kernel=gpx.kernels.Matern52())
    options = {"objective": objective, "train_data": data, "optim": optax.adam(0.1), "num_iters": 30, "verbose": False}

    def work():
        fitted, history = gpx.fit(model=prior * gpx.likelihoods.Gaussian(), **options)
        return {"history": history, "mean": fitted.predict(x[::20], data).mean}

    return work
