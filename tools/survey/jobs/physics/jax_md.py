"""A hundred steps of a Lennard-Jones crystal of 500 atoms, with neighbour lists."""

import jax
import jax.numpy as jnp
import numpy as np
from jax_md import energy, simulate, space

jax.config.update("jax_enable_x64", True)


def prepare():
    basis = np.array([[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]])
    positions = jnp.asarray((np.indices((5, 5, 5)).reshape(3, -1).T[:, None] + basis).reshape(-1, 3) * 1.6 + 0.1)
    displacement, shift = space.periodic(8.0)
    lists, potential = energy.lennard_jones_neighbor_list(
        displacement, 8.0, r_onset=1.8, r_cutoff=2.2, dr_threshold=0.3
    )
    neighbours = lists.allocate(positions, extra_capacity=10)
    init, step = simulate.nve(potential, shift, 2e-3)

    def advance(_, carry):
        state, neighbours = carry
        neighbours = neighbours.update(state.position)
        return step(state, neighbor=neighbours), neighbours

    @jax.jit
    def run(key, neighbours):
        start = init(key, positions, kT=0.3, neighbor=neighbours)
        end, neighbours = jax.lax.fori_loop(0, 100, advance, (start, neighbours))
        return {"positions": end.position, "energy": potential(end.position, neighbor=neighbours)}

    return lambda: run(jax.random.PRNGKey(0), neighbours)
