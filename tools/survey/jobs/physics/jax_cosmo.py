"""The non-linear matter power spectrum, and its derivatives by two cosmological parameters."""

import jax
import jax.numpy as jnp
import jax_cosmo as jc

jax.config.update("jax_enable_x64", True)


def spectrum(p):
    return jnp.log(
        jc.power.nonlinear_matter_power(jc.Planck15(Omega_c=p[0], sigma8=p[1]), jnp.logspace(-3, 0, 64), 0.8)
    )


def prepare():
    both = jax.jit(jax.jacfwd(lambda p: (spectrum(p),) * 2, has_aux=True))
    return lambda: dict(zip(("derivatives", "spectrum"), both(jnp.array([0.26, 0.81]))))
