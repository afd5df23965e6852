"""JAX's libraries doing their main job, unmodified, at the versions in pyproject.toml.

Run with: python -m jiffy run -m pytest tests/dropin/compat/test_libraries.py
Every test passes on JAX 0.10.2.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

X = np.random.default_rng(0).standard_normal((128, 3)).astype(np.float32)
WEIGHTS = np.float32([1.5, -2.0, 0.5])
Y = X @ WEIGHTS


def test_optax_adam_with_clipping_and_a_schedule():
    import optax

    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(0.1, 300)))

    @jax.jit
    def step(w, state):
        updates, state = optimiser.update(jax.grad(lambda w: optax.huber_loss(X @ w, Y).mean())(w), state)
        return optax.apply_updates(w, updates), state

    w = jnp.zeros(3)
    state = optimiser.init(w)
    for _ in range(300):
        w, state = step(w, state)
    assert_allclose(w, WEIGHTS, atol=1e-2)


def test_optax_lbfgs_with_its_line_search():
    import optax

    def valley(p):
        return (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2

    optimiser = optax.lbfgs()

    def step(_, carry):
        p, state = carry
        value, grad = jax.value_and_grad(valley)(p)
        updates, state = optimiser.update(grad, state, p, value=value, grad=grad, value_fn=valley)
        return p + updates, state

    start = jnp.array([-1.2, 1.0])
    assert_allclose(jax.lax.fori_loop(0, 40, step, (start, optimiser.init(start)))[0], [1, 1], atol=1e-2)


def test_equinox_trains_saves_and_raises_at_run_time(tmp_path):
    import equinox as eqx

    def loss(model):
        return jnp.mean((jax.vmap(model)(X) - Y) ** 2)

    @eqx.filter_jit
    def step(model):
        return eqx.apply_updates(model, jax.tree.map(lambda g: -0.05 * g, eqx.filter_grad(loss)(model)))

    model = fresh = eqx.nn.MLP(3, "scalar", 16, 2, key=jax.random.key(0))
    for _ in range(300):
        model = step(model)
    assert loss(model) < 0.02 * loss(fresh)
    eqx.tree_serialise_leaves(tmp_path / "model.eqx", model)
    assert loss(eqx.tree_deserialise_leaves(tmp_path / "model.eqx", fresh)) == loss(model)
    with pytest.raises(Exception, match="must be positive"):
        eqx.filter_jit(lambda x: eqx.error_if(x, x < 0, "must be positive"))(jnp.array(-1.0))


def test_flax_linen_convolution_batch_norm_and_lstm():
    import flax.linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.relu(nn.BatchNorm(use_running_average=False)(nn.Conv(4, (3,))(x)))
            return nn.Dense(1)(nn.RNN(nn.LSTMCell(8))(nn.max_pool(x, (2,), (2,)))[:, -1])

    x = X.reshape(8, 16, 3)
    variables = Net().init(jax.random.key(0), x)

    @jax.jit
    @jax.value_and_grad
    def loss(params):
        return jnp.mean((Net().apply(variables | {"params": params}, x, mutable="batch_stats")[0] - 1) ** 2)

    params = variables["params"]
    before = loss(params)[0]
    for _ in range(40):
        params = jax.tree.map(lambda p, g: p - 0.1 * g, params, loss(params)[1])
    assert loss(params)[0] < 0.1 * before


def test_flax_nnx_attention_trains():
    import optax
    from flax import nnx

    model = nnx.MultiHeadAttention(2, 3, qkv_features=8, decode=False, rngs=nnx.Rngs(0))
    optimiser = nnx.Optimizer(model, optax.adam(0.03), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimiser, x):
        value, grads = nnx.value_and_grad(lambda m: jnp.mean((m(x) - x) ** 2))(model)
        optimiser.update(model, grads)
        return value

    losses = [step(model, optimiser, X.reshape(32, 4, 3)) for _ in range(100)]
    assert losses[-1] < 0.3 * losses[0]


@pytest.mark.parametrize("solver", ["Tsit5", "Kvaerno3"])
def test_diffrax_solves_and_differentiates_under_vmap(solver):
    import diffrax

    def remaining(rate):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, rate: -rate * y),
            getattr(diffrax, solver)(),
            t0=0.0,
            t1=1.0,
            dt0=0.1,
            y0=1.0,
            args=rate,
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
        ).ys[0]

    rates = np.float32([0.5, 1.0, 2.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(remaining)))(rates)
    assert_allclose(values, np.exp(-rates), rtol=2e-3)
    assert_allclose(slopes, -np.exp(-rates), rtol=5e-3)


def test_lineax_and_optimistix_differentiate_implicitly():
    import lineax
    import optimistix

    fit = lineax.linear_solve(lineax.MatrixLinearOperator(jnp.asarray(X)), jnp.asarray(Y), lineax.QR())
    assert_allclose(fit.value, WEIGHTS, rtol=1e-4)

    def cube_root(a):
        return optimistix.root_find(lambda y, a: y**3 - a, optimistix.Newton(1e-5, 1e-5), jnp.array(1.0), a).value

    assert_allclose(jax.value_and_grad(cube_root)(jnp.array(8.0)), (2, 1 / 12), rtol=1e-4)


def test_numpyro_nuts_finds_a_conjugate_posterior():
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    def model():
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
        numpyro.sample("counts", dist.Poisson(rate), obs=jnp.array([3, 5, 4, 6, 2]))

    sampler = MCMC(NUTS(model), num_warmup=300, num_samples=2000, progress_bar=False)
    sampler.run(jax.random.PRNGKey(0))
    draws = sampler.get_samples()["rate"]
    assert_allclose([draws.mean(), draws.std()], [22 / 6, 22**0.5 / 6], atol=0.12)


def test_blackjax_nuts_samples_a_normal():
    import blackjax

    nuts = blackjax.nuts(lambda x: -jnp.sum((x - 3) ** 2) / 8, 0.8, jnp.ones(2))

    def step(state, key):
        state, _ = nuts.step(key, state)
        return state, state.position

    draws = jax.lax.scan(step, nuts.init(jnp.zeros(2)), jax.random.split(jax.random.key(0), 4000))[1]
    assert_allclose([draws.mean(), draws.std()], [3, 2], atol=0.2)


def test_chex_einops_and_jaxtyping():
    import chex
    import einops
    from jaxtyping import Array, Float

    pool = jax.jit(chex.assert_max_traces(lambda x: einops.reduce(x, "(a b) c -> c a", "max", b=4), 1))
    for x in (X, -X):
        chex.assert_trees_all_close(pool(x), x.reshape(32, 4, 3).max(1).T)
    assert isinstance(pool(X), Float[Array, "3 32"]) and not isinstance(pool(X), Float[Array, "32 3"])
