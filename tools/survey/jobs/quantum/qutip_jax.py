"""A driven, damped qubit by QuTiP's master equation on JAX's arrays, and the derivative by its damping."""

import jax
import jax.numpy as jnp
import qutip
import qutip_jax

qutip_jax.set_as_default()


def excited(rate):
    jumps = [qutip.sigmam() * jnp.sqrt(rate)]
    options = {"method": "diffrax", "normalize_output": False}
    result = qutip.mesolve(
        qutip.sigmax(), qutip.basis(2, 0), [0.0, 2.0], jumps, e_ops=[qutip.sigmaz()], options=options
    )
    return result.e_data[0][-1].real


def prepare():
    return lambda: dict(zip(("inversion", "slope"), jax.value_and_grad(excited)(0.3)))
