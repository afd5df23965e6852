"""A Hodgkin-Huxley cell with five branches spikes, and its voltage has a gradient by a conductance."""

import jax
import jaxley as jx
from jaxley.channels import HH

jax.config.update("jax_enable_x64", True)


def prepare():
    cell = jx.Cell(jx.Branch(jx.Compartment(), ncomp=4), parents=[-1, 0, 0, 1, 1])
    cell.insert(HH())
    cell.branch(0).loc(0.0).stimulate(jx.step_current(1.0, 5.0, 0.2, 0.025, 10.0), verbose=False)
    cell.branch(4).loc(1.0).record(verbose=False)
    cell.make_trainable("HH_gNa", verbose=False)

    def mean_voltage(parameters):
        voltage = jx.integrate(cell, params=parameters, delta_t=0.025)
        return voltage.mean(), voltage

    step = jax.jit(jax.grad(mean_voltage, has_aux=True))
    return lambda: dict(zip(("gradient", "voltage"), step(cell.get_parameters())))
