"""The spherical harmonic transform of a map, there and back."""

import jax
import s2fft

jax.config.update("jax_enable_x64", True)


def prepare():
    sky = jax.random.normal(jax.random.key(0), (16, 31))

    def work():
        harmonics = s2fft.forward(sky, 16, reality=True, method="jax")
        return {"harmonics": harmonics, "map": s2fft.inverse(harmonics, 16, reality=True, method="jax")}

    return work
