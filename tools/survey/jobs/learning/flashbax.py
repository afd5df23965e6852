"""Fill a prioritised replay buffer, change some priorities, and sample it."""

import flashbax
import jax
import jax.numpy as jnp


def prepare():
    buffer = flashbax.make_prioritised_flat_buffer(512, 16, 32, add_batch_size=4, priority_exponent=1.0)
    steps = {"observation": jax.random.normal(jax.random.key(0), (200, 4, 8))}

    @jax.jit
    def replay(key):
        state = buffer.init({"observation": jnp.zeros(8)})
        state, _ = jax.lax.scan(lambda state, step: (buffer.add(state, step), None), state, steps)
        state = buffer.set_priorities(state, jnp.arange(32), jnp.arange(1.0, 33.0))
        sample = buffer.sample(state, key)
        return {"indices": sample.indices, "pairs": sample.experience}

    return lambda: replay(jax.random.key(1))
