"""The energy of an eight-qubit QAOA circuit, contracted as a tensor network, and its gradient."""

import jax
import tensorcircuit as tc


def energy(angles):
    circuit = tc.Circuit(8)
    circuit.h(range(8))
    for layer in angles:
        for i in range(7):
            circuit.rzz(i, i + 1, theta=layer[0, i])
        for i in range(8):
            circuit.rx(i, theta=layer[1, i])
    return sum(circuit.expectation_ps(z=[i, i + 1]).real for i in range(7))


def prepare():
    backend = tc.set_backend("jax")
    angles, step = jax.random.normal(jax.random.key(0), (2, 2, 8)), backend.jit(backend.value_and_grad(energy))
    return lambda: dict(zip(("energy", "gradient"), step(angles)))
