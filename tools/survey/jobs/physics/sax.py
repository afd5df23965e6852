"""The spectrum of a Mach-Zehnder interferometer from its netlist, and its derivative by an arm's length."""

import jax
import jax.numpy as jnp
import sax


def coupler():
    through, across = 0.5**0.5, 1j * 0.5**0.5
    return sax.reciprocal(
        {("in0", "out0"): through, ("in0", "out1"): across, ("in1", "out0"): across, ("in1", "out1"): through}
    )


def waveguide(wl=1.55, length=10.0):
    return sax.reciprocal({("in0", "out0"): jnp.exp(2j * jnp.pi * 2.34 * length / wl)})


NETLIST = {
    "instances": {"split": "coupler", "top": "waveguide", "bottom": "waveguide", "join": "coupler"},
    "connections": {
        "split,out0": "bottom,in0",
        "bottom,out0": "join,in0",
        "split,out1": "top,in0",
        "top,out0": "join,in1",
    },
    "ports": {"in0": "split,in0", "in1": "split,in1", "out0": "join,out0", "out1": "join,out1"},
}


def prepare():
    circuit, _ = sax.circuit(NETLIST, {"coupler": coupler, "waveguide": waveguide})

    def transmission(length):
        power = jnp.abs(circuit(wl=jnp.linspace(1.5, 1.6, 200), top={"length": length})["in0", "out0"]) ** 2
        return power.mean(), power

    step = jax.jit(jax.grad(transmission, has_aux=True))
    return lambda: dict(zip(("slope", "spectrum"), step(25.0)))
