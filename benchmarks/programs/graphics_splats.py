"""Graphics: one training step of Gaussian splatting, from projection to the image loss."""

import jax
import jax.numpy as jnp
import numpy as np

KIND = "field"
X64 = False
SIZE, SPLATS, FOCAL = 64, 200, 70.0


def rotation(quaternion):
    w, x, y, z = quaternion / jnp.linalg.norm(quaternion)
    return jnp.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def project(splat, pose):
    def to_screen(point):
        local = pose[:3, :3] @ point + pose[:3, 3]
        return FOCAL * local[:2] / local[2] + SIZE / 2, local[2]

    centre, depth = to_screen(splat["position"])
    jacobian, _ = jax.jacfwd(to_screen, has_aux=True)(splat["position"])
    axes = jacobian @ rotation(splat["orientation"]) * jnp.exp(splat["log_size"])
    return centre, jnp.linalg.inv(axes @ axes.T + 0.3 * jnp.eye(2)), depth


def render(splats, pose):
    centres, conics, depths = jax.vmap(project, (0, None))(splats, pose)
    order = jnp.argsort(depths)
    pixels = jnp.stack(jnp.meshgrid(jnp.arange(SIZE), jnp.arange(SIZE)), -1) + 0.5
    offsets = pixels[:, :, None, :] - centres[order]
    power = jnp.einsum("hwni,nij,hwnj->hwn", offsets, conics[order], offsets)
    alpha = 0.99 * jax.nn.sigmoid(splats["opacity"][order]) * jnp.exp(-0.5 * jnp.minimum(power, 40.0))
    through = jnp.cumprod(1 - alpha, axis=-1)
    before = jnp.concatenate([jnp.ones((SIZE, SIZE, 1)), through[..., :-1]], axis=-1)
    return (alpha * before) @ jax.nn.sigmoid(splats["colour"][order]) + through[..., -1:]


def loss(splats, pose, target):
    image = render(splats, pose)
    error = image - target
    edges = jnp.mean((error[1:] - error[:-1]) ** 2) + jnp.mean((error[:, 1:] - error[:, :-1]) ** 2)
    return jnp.sqrt(error**2 + 1e-3).mean() + 0.2 * edges + 1e-3 * jnp.var(splats["log_size"], axis=1).mean(), image


def build():
    rng = np.random.default_rng(0)
    widths = {"position": 3, "orientation": 4, "log_size": 3, "colour": 3}
    splats = {name: jnp.asarray(0.6 * rng.normal(size=(SPLATS, n)), jnp.float32) for name, n in widths.items()}
    splats["log_size"] -= 2.3
    splats["opacity"] = jnp.asarray(rng.normal(size=SPLATS), jnp.float32)
    target = jnp.asarray(0.5 + 0.4 * np.sin(np.indices((SIZE, SIZE, 3)).sum(0) / 7), jnp.float32)
    return jax.jit(jax.value_and_grad(loss, has_aux=True)), (splats, jnp.eye(4).at[2, 3].set(4.0), target)
