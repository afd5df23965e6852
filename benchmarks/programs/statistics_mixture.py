"""Statistics: a Gaussian mixture with full covariances, fitted by expectation-maximisation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp

KIND = "field"
X64 = False
COMPONENTS, DIM = 6, 5


def log_density(data, mean, covariance):
    factor = jnp.linalg.cholesky(covariance)
    white = solve_triangular(factor, (data - mean).T, lower=True)
    return -0.5 * jnp.sum(white**2, axis=0) - jnp.log(jnp.diag(factor)).sum() - DIM / 2 * jnp.log(2 * jnp.pi)


def fit(data, means):
    def expect(model):
        joint = jax.vmap(log_density, (None, 0, 0), 1)(data, model["means"], model["covariances"])
        joint += jnp.log(model["weights"])
        evidence = logsumexp(joint, axis=1, keepdims=True)
        return jnp.exp(joint - evidence), evidence.mean()

    def step(model, _):
        shares, likelihood = expect(model)
        counts = shares.sum(0) + 1e-3
        means = shares.T @ data / counts[:, None]
        centred = data[:, None, :] - means[None]
        scatter = jnp.einsum("nk,nki,nkj->kij", shares, centred, centred)
        covariances = scatter / counts[:, None, None] + 1e-3 * jnp.eye(DIM)
        return {"weights": counts / counts.sum(), "means": means, "covariances": covariances}, likelihood

    model = {
        "weights": jnp.full(COMPONENTS, 1 / COMPONENTS, jnp.float32),
        "means": means,
        "covariances": jnp.tile(jnp.cov(data, rowvar=False) / 4, (COMPONENTS, 1, 1)),
    }
    model, trace = lax.scan(step, model, length=25)
    order = jnp.argsort(-model["weights"])
    model = jax.tree.map(lambda leaf: leaf[order], model)
    shares, likelihood = expect(model)
    parameters = COMPONENTS * (1 + DIM + DIM * (DIM + 1) // 2) - 1
    criterion = parameters * jnp.log(len(data)) - 2 * len(data) * likelihood
    return model, trace, criterion, jnp.bincount(shares.argmax(1), length=COMPONENTS) / len(data)


def build():
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(COMPONENTS, DIM))
    shapes = np.eye(DIM) + 0.25 * rng.normal(size=(COMPONENTS, DIM, DIM))
    labels = rng.choice(COMPONENTS, 8000, p=np.arange(2, 8) / 27)
    data = centres[labels] + np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(8000, DIM)))
    guess = centres + 0.7 * rng.normal(size=centres.shape)
    return jax.jit(fit), (jnp.asarray(data, jnp.float32), jnp.asarray(guess, jnp.float32))
