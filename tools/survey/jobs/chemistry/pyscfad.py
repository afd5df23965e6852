"""The Hartree-Fock energy of water in a minimal basis, and the forces on its nuclei."""

import jax
from pyscfad import gto, scf


def energy(molecule):
    method = scf.RHF(molecule)
    method.conv_tol = 1e-12
    return method.kernel()


def prepare():
    water = gto.Mole(atom="O 0 0 0.12; H 0 0.76 -0.47; H 0 -0.76 -0.47", basis="sto-3g", verbose=0)
    water.build(trace_exp=False, trace_ctr_coeff=False)

    def work():
        value, gradient = jax.value_and_grad(energy)(water)
        return {"energy": value, "gradient": gradient.coords}

    return work
