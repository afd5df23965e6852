"""Augment a batch of images, and score them against the originals."""

import dm_pix as pix
import jax


def augment(key, image):
    flip, hue, contrast = jax.random.split(key, 3)
    changed = pix.random_contrast(contrast, pix.random_hue(hue, pix.random_flip_left_right(flip, image), 0.1), 0.8, 1.2)
    changed = pix.gaussian_blur(pix.rotate(changed, 0.2), 1.0, 5)
    return {"images": changed, "ssim": pix.ssim(image, changed), "psnr": pix.psnr(image, changed)}


def prepare():
    images, keys = jax.random.uniform(jax.random.key(0), (8, 48, 48, 3)), jax.random.split(jax.random.key(1), 8)
    batch = jax.jit(jax.vmap(augment))
    return lambda: batch(keys, images)
