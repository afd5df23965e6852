"""Kernel density estimation."""

from __future__ import annotations

import math
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax, nn, random
from jiffy._engine.base.source import here
from jiffy._engine.core.array import Array, ArrayLike
from jiffy._engine.core.avals import as_shape
from jiffy._engine.trees.registry import register_pytree_node
from jiffy.numpy._promotion import ensure_array, ensure_arrays, promote_dtypes_inexact, refuse_complex
from jiffy.scipy import special

_FIELDS = ("neff", "dataset", "weights", "covariance", "inv_cov")


def _log_mixture(centres: Array, weights: Array, covariance: Array, points: Array) -> Array:
    """The log density at each column of `points`, of weighted normal distributions about the columns of `centres`."""
    centres, weights, covariance, points = promote_dtypes_inexact(centres, weights, covariance, points)
    factor, origin = lax.linalg.cholesky(covariance), jnp.mean(centres, axis=1, keepdims=True)
    centres, points = (
        lax.linalg.triangular_solve(factor, x - origin, left_side=True, lower=True) for x in (centres, points)
    )
    exponents = jnp.sum(lax.square(points[:, :, None] - centres[:, None, :]), axis=0) / -2
    log_volume = jnp.sum(lax.log(jnp.diagonal(factor))) + len(factor) * math.log(2 * math.pi) / 2
    return nn.logsumexp(exponents, axis=1, b=weights[None]) - log_volume


class gaussian_kde:
    """A density made of one normal distribution about each column of `dataset`. It is a pytree.

    Their covariance is the data's, times the square of a factor. `bw_method` is that factor, or a function from this
    object to it, or a rule of thumb: "scott" (the default) or "silverman".
    """

    neff: Array
    dataset: Array
    weights: Array
    covariance: Array
    inv_cov: Array

    def __init__(self, dataset: ArrayLike, bw_method: Any = None, weights: ArrayLike | None = None) -> None:
        dataset = refuse_complex("gaussian_kde", ensure_array("gaussian_kde", dataset), NotImplementedError)
        dataset = jnp.atleast_2d(dataset)
        if dataset.ndim != 2 or dataset.size < 2:
            raise ValueError(f"{here()}: gaussian_kde needs several points as columns, but got shape {dataset.shape}.")
        if weights is None:
            (dataset,) = promote_dtypes_inexact(dataset)
            weights = jnp.ones(dataset.shape[1], dataset.dtype)
        dataset, weights = promote_dtypes_inexact(dataset, ensure_array("gaussian_kde", weights))
        if weights.shape != dataset.shape[1:]:
            raise ValueError(f"{here()}: gaussian_kde has {dataset.shape[1]} points but weights of {weights.shape}.")
        self.dataset, self.weights = dataset, weights / jnp.sum(weights)
        self.neff = 1 / jnp.sum(lax.square(self.weights))
        centred = dataset - (dataset @ self.weights)[:, None]
        spread = (centred * self.weights[None]) @ centred.T / (1 - 1 / self.neff)
        self.covariance = spread * self._factor(bw_method) ** 2
        self.inv_cov = jnp.linalg.inv(self.covariance)

    def _factor(self, bw_method: Any) -> Any:
        if callable(bw_method):
            return bw_method(self)
        if bw_method is not None and not isinstance(bw_method, str) and not jnp.ndim(bw_method):
            return bw_method
        if not isinstance(bw_method, str | None) or bw_method not in (None, "scott", "silverman"):
            raise ValueError(f"{here()}: bw_method is 'scott', 'silverman', a scalar or a function, not {bw_method!r}.")
        return (self.neff * ((self.d + 2) / 4 if bw_method == "silverman" else 1)) ** (-1 / (self.d + 4))

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of points."""
        return self.dataset.shape[1]

    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density at each column of `x`, or at a single point."""
        points = jnp.atleast_2d(ensure_array("gaussian_kde", x))
        if points.shape == (1, self.d):
            points = points.T
        if points.ndim != 2 or len(points) != self.d:
            raise ValueError(
                f"{here()}: the density has {self.d} dimensions, but the points have shape {points.shape}."
            )
        return _log_mixture(self.dataset, self.weights, self.covariance, points)

    def evaluate(self, points: ArrayLike) -> Array:
        """The density at each column of `points`, or at a single point."""
        return lax.exp(self.logpdf(points))

    __call__ = evaluate

    def pdf(self, x: ArrayLike) -> Array:
        """The same as `evaluate`."""
        return self.evaluate(x)

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral of this density times a normal density."""
        mean, cov = ensure_arrays("integrate_gaussian", mean, cov)
        mean, cov = jnp.atleast_1d(jnp.squeeze(mean)), jnp.atleast_2d(cov)
        if mean.shape != (self.d,) or cov.shape != (self.d, self.d):
            raise ValueError(f"{here()}: the density has {self.d} dimensions, but got {mean.shape} and {cov.shape}.")
        return lax.exp(_log_mixture(self.dataset, self.weights, self.covariance + cov, mean[:, None])[0])

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The probability between two bounds, in one dimension."""
        if self.d != 1 or jnp.ndim(low) or jnp.ndim(high):
            raise ValueError(f"{here()}: integrate_box_1d needs one-dimensional data and scalar bounds.")
        below, above = ((bound - self.dataset[0]) / lax.sqrt(self.covariance[0, 0]) for bound in (low, high))
        return self.weights @ (special.ndtr(above) - special.ndtr(below))

    def integrate_kde(self, other: gaussian_kde) -> Array:
        """The integral of this density times another."""
        if other.d != self.d:
            raise ValueError(f"{here()}: the densities have {self.d} and {other.d} dimensions.")
        overlaps = _log_mixture(self.dataset, self.weights, self.covariance + other.covariance, other.dataset)
        return lax.exp(overlaps) @ other.weights

    def resample(self, key: ArrayLike, shape: Any = ()) -> Array:
        """Draws from the density, in an array of shape `(d, *shape)`."""
        shape, (centre_key, noise_key) = as_shape(shape), random.split(key)
        centres = random.choice(centre_key, self.dataset, shape, p=self.weights, axis=1)
        origin = jnp.zeros(self.d, self.covariance.dtype)
        noise = random.multivariate_normal(noise_key, origin, self.covariance, shape, self.dataset.dtype)
        return centres + jnp.moveaxis(noise, -1, 0)

    def tree_flatten(self) -> tuple[list[Array], None]:
        return [getattr(self, field) for field in _FIELDS], None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Any) -> gaussian_kde:
        density = object.__new__(cls)
        vars(density).update(zip(_FIELDS, children))
        return density


register_pytree_node(gaussian_kde, gaussian_kde.tree_flatten, gaussian_kde.tree_unflatten)
