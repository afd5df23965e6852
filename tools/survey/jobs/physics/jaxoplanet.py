"""The transit of a planet on an eccentric orbit across a limb-darkened star, and its derivatives."""

import jax
import jax.numpy as jnp
from jaxoplanet.light_curves import limb_dark_light_curve
from jaxoplanet.orbits import keplerian

jax.config.update("jax_enable_x64", True)


def light_curve(p):
    system = keplerian.System(keplerian.Central()).add_body(
        period=3.0, radius=p[0], impact_param=p[1], eccentricity=p[2], omega_peri=0.4
    )
    flux = limb_dark_light_curve(system, [0.3, 0.2])(jnp.linspace(-0.1, 0.1, 1000))
    return flux, flux


def prepare():
    both = jax.jit(jax.jacfwd(light_curve, has_aux=True))
    return lambda: dict(zip(("derivatives", "flux"), both(jnp.array([0.1, 0.3, 0.2]))))
