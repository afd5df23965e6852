"""The energies of a batch of eight-qubit circuits, and their gradients."""

import jax
import qujax


def prepare():
    layer = [("Ry", [i], [i]) for i in range(8)] + [("CZ", [i, i + 1], []) for i in range(7)]
    circuit = qujax.get_params_to_statetensor_func(*zip(*layer, *[("Rx", [i], [8 + i]) for i in range(8)]))
    measure = qujax.get_statetensor_to_expectation_func([["Z", "X"]] * 7, [[i, i + 1] for i in range(7)], [1.0] * 7)
    step = jax.jit(jax.vmap(jax.value_and_grad(lambda angles: measure(circuit(angles)))))
    angles = jax.random.uniform(jax.random.key(0), (32, 16))
    return lambda: dict(zip(("energies", "gradients"), step(angles)))
