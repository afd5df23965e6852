"""Physics: buoyant smoke on a periodic grid, with conjugate gradients for the pressure."""

import jax
import jax.numpy as jnp
from jax import lax

KIND = "field"
X64 = True
N, DT = 96, 0.4


def sample(field, x, y):
    i, j = jnp.floor(x).astype(jnp.int32), jnp.floor(y).astype(jnp.int32)
    s, t = x - i, y - j
    low = (1 - t) * field[i % N, j % N] + t * field[i % N, (j + 1) % N]
    high = (1 - t) * field[(i + 1) % N, j % N] + t * field[(i + 1) % N, (j + 1) % N]
    return (1 - s) * low + s * high


def laplacian(p):
    return sum(jnp.roll(p, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * p


def pressure(divergence, guess):
    def unfinished(state):
        return (state[3] > 1e-10) & (state[4] < 60)

    def iterate(state):
        p, r, d, norm, count = state
        q = -laplacian(d) + 1e-2 * d
        alpha = norm / jnp.vdot(d, q)
        r = r - alpha * q
        new_norm = jnp.vdot(r, r)
        return p + alpha * d, r, r + new_norm / norm * d, new_norm, count + 1

    r = -divergence + laplacian(guess) - 1e-2 * guess
    return lax.while_loop(unfinished, iterate, (guess, r, r, jnp.vdot(r, r), 0))[0]


def simulate(smoke, buoyancy):
    x, y = jnp.meshgrid(jnp.arange(N, dtype=float), jnp.arange(N, dtype=float), indexing="ij")
    source = jnp.exp(-((x - N / 2) ** 2 + (y - N / 5) ** 2) / 30)

    def step(state, frame):
        u, v, smoke, p = state
        u, v, smoke = [sample(field, x - DT * u, y - DT * v) for field in (u, v, smoke)]
        smoke = lax.cond(frame % 4 == 0, lambda s: jnp.minimum(s + source, 2.0), lambda s: 0.995 * s, smoke)
        u = u + DT * 0.05 * laplacian(u)
        v = v + DT * (0.05 * laplacian(v) + buoyancy * (smoke - smoke.mean()))
        p = pressure(jnp.roll(u, -1, 0) - u + jnp.roll(v, -1, 1) - v, p)
        u, v = u - (p - jnp.roll(p, 1, 0)), v - (p - jnp.roll(p, 1, 1))
        curl = jnp.gradient(v, axis=0) - jnp.gradient(u, axis=1)
        return (u, v, smoke, p), {"energy": jnp.mean(u**2 + v**2), "enstrophy": jnp.mean(curl**2)}

    still = jnp.zeros((N, N))
    (u, v, smoke, _), log = lax.scan(step, (still, still, smoke, still), jnp.arange(20))
    return smoke, jnp.hypot(u, v), log


def build():
    wave = jnp.sin(jnp.linspace(0, 2 * jnp.pi, N, endpoint=False))
    return jax.jit(simulate), (0.2 * jnp.outer(wave, wave) ** 2, 0.5)
