"""Graphics: sphere tracing of a signed distance field, with normals by grad and soft shadows."""

import jax
import jax.numpy as jnp
from jax import lax

KIND = "field"
X64 = True
WIDTH, HEIGHT, FAR = 128, 96, 12.0


def unit(v):
    return v / jnp.linalg.norm(v)


def distances(scene, p):
    spheres = jnp.linalg.norm(p - scene["centres"], axis=-1) - scene["radii"]
    q = p - jnp.array([0.0, 0.3, 0.0])
    torus = jnp.hypot(jnp.hypot(q[0], q[2]) - 1.4, q[1]) - 0.2
    return jnp.concatenate([spheres, jnp.array([torus, p[1]])])


def field(scene, p):
    return -jax.nn.logsumexp(-12 * distances(scene, p)) / 12


def shade(scene, origin, direction):
    def marching(state):
        t, gap, steps = state
        return (gap > 1e-5) & (t < FAR) & (steps < 48)

    def march(state):
        t, _, steps = state
        gap = field(scene, origin + t * direction)
        return t + gap, gap, steps + 1

    t, _, _ = lax.while_loop(marching, march, (0.0, 1.0, 0))
    point = origin + jnp.minimum(t, FAR) * direction
    normal, light = unit(jax.grad(field, 1)(scene, point)), unit(scene["light"])

    def darken(_, state):
        reach, lit = state
        gap = field(scene, point + 0.02 * normal + reach * light)
        return reach + jnp.clip(gap, 0.03, 0.4), jnp.minimum(lit, 6 * gap / reach)

    lit = jnp.clip(lax.fori_loop(0, 12, darken, (0.05, 1.0))[1], 0, 1)
    albedo = jax.nn.softmax(-20 * distances(scene, point)) @ scene["colours"]
    gloss = jnp.maximum(normal @ unit(light - direction), 0) ** 32
    colour = albedo * (0.15 + lit * jnp.maximum(normal @ light, 0)) + 0.4 * lit * gloss
    sky = jnp.array([0.6, 0.7, 0.9]) - 0.4 * direction[1]
    fog = jnp.minimum(t / FAR, 1.0) ** 2
    return ((1 - fog) * colour + fog * sky) ** (1 / 2.2)


def render(scene, eye):
    forward = unit(jnp.array([0.0, 0.5, 0.0]) - eye)
    right = unit(jnp.cross(forward, jnp.array([0.0, 1.0, 0.0])))
    camera = jnp.stack([right, jnp.cross(right, forward), forward], axis=1)

    def pixel(u, v):
        return shade(scene, eye, unit(camera @ jnp.array([u, v, 1.5])))

    return jax.vmap(jax.vmap(pixel, (0, None)), (None, 0))(
        jnp.linspace(-1, 1, WIDTH), jnp.linspace(0.75, -0.75, HEIGHT)
    )


def build():
    scene = {
        "centres": jnp.array([[0.0, 0.7, 0.0], [1.3, 0.9, 0.6], [-1.5, 0.5, -0.8]]),
        "radii": jnp.array([0.7, 0.4, 0.5]),
        "colours": jax.random.uniform(jax.random.key(2), (5, 3), minval=0.2),
        "light": jnp.array([0.6, 1.0, 0.5]),
    }
    return jax.jit(render), (scene, jnp.array([2.5, 2.2, 3.5]))
