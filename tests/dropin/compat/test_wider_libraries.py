"""Light libraries that extend JAX or look for its arrays, unmodified, at the versions in pyproject.toml.

Every test passes on JAX 0.10.2. tools/survey runs them again with no jaxlib, and the heavier ones in tests/libraries.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose


def regression(count=64, width=4):
    x = np.random.default_rng(0).standard_normal((count, width), np.float32)
    return x, x @ np.arange(1, width + 1, dtype=np.float32)[:, None] / width


def test_haiku_trains_with_state():
    import haiku as hk
    import optax

    @hk.transform_with_state
    def net(x):
        h = hk.BatchNorm(True, True, 0.9)(hk.Linear(16)(x), is_training=True)
        h = hk.remat(hk.nets.MLP([16, 16]))(hk.dropout(hk.next_rng_key(), 0.01, h))
        return hk.Linear(1)(h)

    x, y = regression()
    params, state = net.init(jax.random.key(0), x)
    optimiser = optax.adam(0.02)

    @jax.jit
    def step(params, state, moments, key):
        def loss(params):
            out, new_state = net.apply(params, state, key, x)
            return jnp.mean((out - y) ** 2), new_state

        (value, state), grads = jax.value_and_grad(loss, has_aux=True)(params)
        updates, moments = optimiser.update(grads, moments)
        return optax.apply_updates(params, updates), state, moments, value

    moments, keys = optimiser.init(params), hk.PRNGSequence(1)
    for _ in range(60):
        params, state, moments, value = step(params, state, moments, next(keys))
    assert value < 0.1
    assert state["batch_norm/~/mean_ema"]["counter"] == 60


def test_penzai_named_axes_and_layers():
    from penzai import pz
    from penzai.models import simple_mlp

    mlp = simple_mlp.MLP.from_config(name="mlp", init_base_rng=jax.random.key(0), feature_sizes=[4, 8, 2])
    x = pz.nx.wrap(jnp.asarray(regression(5)[0]), "batch", "features")
    out = mlp(x)
    assert out.named_shape == {"batch": 5, "features": 2}
    frozen = pz.freeze_variables(mlp)
    compiled = jax.jit(lambda model, x: model(x))(frozen, x)
    assert_allclose(compiled.unwrap("batch", "features"), out.unwrap("batch", "features"), atol=1e-5)


def test_array_api_compat_knows_the_arrays():
    import array_api_compat as compat

    x = jnp.ones(3)
    assert compat.is_jax_array(x) and compat.is_jax_namespace(compat.array_namespace(x))
    assert not compat.is_writeable_array(x)
    assert jax.jit(lambda x: compat.array_namespace(x).sum(x) * compat.is_lazy_array(x))(x) == 3


def test_quax():
    """A type of one's own passes through code that knows nothing of it: LoRA in an MLP."""
    import equinox as eqx
    import quax
    from quax.examples import lora

    mlp = eqx.nn.MLP(32, 4, 64, 2, key=jax.random.key(0))
    adapted = lora.loraify(mlp, rank=2, key=jax.random.key(1))
    x = jax.random.normal(jax.random.key(2), (128, 32))
    job = eqx.filter_jit(eqx.filter_value_and_grad(lambda model: (jax.vmap(quax.quaxify(model))(x) ** 2).mean()))
    value, grad = job(adapted)
    assert_allclose(value, (jax.vmap(mlp)(x) ** 2).mean(), rtol=1e-5)
    assert jnp.abs(grad.layers[0].weight.b).max() > 0


def test_opt_einsum_finds_the_back_end():
    import opt_einsum

    def chain(x):
        return opt_einsum.contract("ij,kj,kl->il", x, x, x)

    x = regression(5)[0]
    for run in (chain, jax.jit(chain)):
        result = run(jnp.asarray(x))
        assert isinstance(result, jax.Array)
        assert_allclose(result, x @ x.T @ x, atol=1e-5)


def test_autoray_finds_the_back_end():
    import autoray

    def singular_values(x):
        assert autoray.infer_backend(x) == "jax"
        return autoray.do("linalg.svd", autoray.do("tanh", x))[1]

    x = regression(5)[0]
    for run in (singular_values, jax.jit(singular_values)):
        result = run(jnp.asarray(x))
        assert isinstance(result, jax.Array)
        assert_allclose(result, np.linalg.svd(np.tanh(x))[1], atol=1e-5)


def test_jaxlie_rotates_and_differentiates_on_the_manifold():
    import jaxlie
    from scipy.spatial.transform import Rotation

    vectors, point = regression(5, 3)[0], np.float32([1, 2, 3])
    rotations = jax.jit(jax.vmap(jaxlie.SO3.exp))(vectors)
    assert_allclose(rotations @ point, Rotation.from_rotvec(vectors).apply(point), atol=1e-5)
    torque = jaxlie.manifold.grad(lambda rotation: (rotation @ point)[0])(jaxlie.SO3.identity())
    assert_allclose(torque, np.cross(point, [1, 0, 0]), atol=1e-6)
