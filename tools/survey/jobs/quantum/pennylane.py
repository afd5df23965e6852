"""The energy of an eight-qubit variational circuit under an Ising Hamiltonian, and its gradient."""

import jax
import pennylane as qml

jax.config.update("jax_enable_x64", True)


def prepare():
    terms = [qml.Z(i) @ qml.Z(i + 1) for i in range(7)] + [qml.X(i) for i in range(8)]
    hamiltonian = qml.dot([1.0] * 7 + [0.5] * 8, terms)

    @qml.qnode(qml.device("default.qubit", wires=8))
    def energy(weights):
        qml.StronglyEntanglingLayers(weights, wires=range(8))
        return qml.expval(hamiltonian)

    weights, step = jax.random.normal(jax.random.key(0), (2, 8, 3)), jax.jit(jax.value_and_grad(energy))
    return lambda: dict(zip(("energy", "gradient"), step(weights)))
