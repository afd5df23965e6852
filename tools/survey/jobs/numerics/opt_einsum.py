"""Contract a ring of tensors along the planned path, eagerly and under `grad`, with the back end left to be found."""

import jax
import opt_einsum


def ring(tensors):
    return opt_einsum.contract("aib,bjc,ckd,dla->ijkl", *tensors)


def prepare():
    tensors = list(jax.random.normal(jax.random.key(0), (4, 16, 8, 16)))
    gradient = jax.jit(jax.grad(lambda tensors: (ring(tensors) ** 2).mean()))
    return lambda: {"ring": ring(tensors).at[0].set(0), "gradient": gradient(tensors)}
