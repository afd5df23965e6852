"""A fully connected equivariant tensor product with spherical harmonics, and its gradients."""

import cuequivariance as cue
import cuequivariance_jax as cuex
import jax


def prepare():
    irreps, harmonic_irreps = cue.Irreps("O3", "8x0e + 8x1o"), cue.Irreps("O3", "0e + 1o")
    product = cue.descriptors.fully_connected_tensor_product(irreps, harmonic_irreps, irreps)
    weights = cuex.randn(jax.random.key(0), product.inputs[0])
    features = cuex.randn(jax.random.key(1), product.inputs[1], (128,))
    bonds = jax.random.normal(jax.random.key(2), (128, 3))

    def energy(weights, bonds):
        harmonics = cuex.spherical_harmonics([0, 1], cuex.RepArray(cue.Irreps("O3", "1o"), bonds, cue.ir_mul))
        return (cuex.equivariant_polynomial(product, [weights, features, harmonics], method="naive").array ** 2).mean()

    step = jax.jit(jax.value_and_grad(energy, (0, 1)))
    return lambda: dict(zip(("energy", "gradient"), step(weights, bonds)))
