"""The image of a star through an aberrated telescope, and the gradient of its sharpness by the aberrations."""

import dLux as dl
import dLux.utils as dlu
import jax
import jax.numpy as jnp


def prepare():
    coordinates = dlu.pixel_coords(64, 1.0)
    basis = 1e-9 * dlu.zernike_basis(list(range(4, 9)), coordinates, 1.0)
    pupil = dl.layers.BasisOptic(basis, dlu.circle(coordinates, 0.5), jnp.zeros(5), normalise=True)
    optics = dl.AngularOpticalSystem(64, 1.0, [("pupil", pupil)], 32, 0.05)

    def sharpness(coefficients):
        image = optics.set("pupil.coefficients", coefficients).propagate(jnp.linspace(9e-7, 1.1e-6, 5))
        return (image**2).sum(), image

    step = jax.jit(jax.grad(sharpness, has_aux=True))
    return lambda: dict(zip(("gradient", "image"), step(jnp.linspace(-50, 60, 5))))
