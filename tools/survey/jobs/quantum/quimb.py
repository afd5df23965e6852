"""The Heisenberg energy of a matrix product state and its gradient, with the back end left to be found."""

import jax
import quimb.tensor as qtn

jax.config.update("jax_enable_x64", True)


def prepare():
    arrays, skeleton = qtn.pack(qtn.MPS_rand_state(12, 8, seed=0))
    hamiltonian = qtn.MPO_ham_heis(12)

    def energy(arrays):
        ket = qtn.unpack(arrays, skeleton)
        sandwich = qtn.tensor_network_align(ket.H, hamiltonian, ket)
        return qtn.TensorNetwork(sandwich).contract(all, optimize="greedy") / (ket.H & ket).contract(
            all, optimize="greedy"
        )

    step = jax.jit(jax.value_and_grad(energy))
    return lambda: dict(zip(("energy", "gradient"), step(arrays)))
