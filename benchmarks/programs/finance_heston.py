"""Finance: prices and sensitivities of path-dependent options under stochastic volatility."""

import jax
import jax.numpy as jnp
from jax import lax

KIND = "field"
X64 = False
PATHS, STEPS, MATURITY = 4096, 64, 1.0
DT = MATURITY / STEPS


def short_rate(market, t):
    return jnp.interp(t, jnp.array([0.0, 0.25, 0.5, 1.0, 2.0]), market["curve"])


def simulate(market, shocks):
    mixing = jnp.linalg.cholesky(jnp.array([[1.0, market["rho"]], [market["rho"], 1.0]]))

    def step(state, inputs):
        log_spot, variance, alive = state
        t, shock = inputs
        dw = jnp.sqrt(DT) * mixing @ shock
        positive = jax.nn.softplus(200 * variance) / 200 + 1e-4
        log_spot += (short_rate(market, t) - positive / 2) * DT + jnp.sqrt(positive) * dw[0]
        variance += market["kappa"] * (market["theta"] - positive) * DT + market["xi"] * jnp.sqrt(positive) * dw[1]
        spot = jnp.exp(log_spot)
        alive *= jax.nn.sigmoid((135.0 - spot) / 1.5)
        return (log_spot, variance, alive), spot

    start = (jnp.log(market["spot"]), market["variance"], jnp.float32(1.0))
    (_, _, alive), spots = lax.scan(step, start, (DT * jnp.arange(STEPS), shocks))
    return spots, alive


def prices(market, key, strikes):
    half = jax.random.normal(key, (PATHS // 2, STEPS, 2))
    spots, alive = jax.vmap(simulate, (None, 0))(market, jnp.concatenate([half, -half]))
    discount = jnp.exp(-DT * short_rate(market, DT * jnp.arange(STEPS)).sum())
    final = spots[:, -1]
    payoffs = {
        "asian": jax.nn.softplus(spots[:, 7::8].mean(1)[:, None] - strikes),
        "barrier": alive[:, None] * jax.nn.softplus(final[:, None] - strikes),
        "lookback": jax.nn.softplus(jax.nn.logsumexp(spots, axis=1)[:, None] - strikes),
    }

    def estimate(payoff):
        control = final - final.mean()
        slope = lax.stop_gradient(control @ (payoff - payoff.mean(0)) / (control @ control))
        adjusted = discount * (payoff - jnp.outer(final - market["spot"] / discount, slope))
        return adjusted.mean(0), adjusted.std(0) / PATHS**0.5

    book = {name: estimate(payoff) for name, payoff in payoffs.items()}
    return book["asian"][0].sum() - 0.5 * book["barrier"][0].sum() + 0.2 * book["lookback"][0].sum(), book


def build():
    market = {"spot": 100.0, "variance": 0.05, "kappa": 2.0, "theta": 0.06, "xi": 0.25, "rho": -0.6}
    market = {name: jnp.float32(value) for name, value in market.items()}
    market["curve"] = jnp.array([0.02, 0.022, 0.025, 0.03, 0.033])
    return jax.jit(jax.value_and_grad(prices, has_aux=True)), (market, jax.random.key(3), jnp.linspace(80, 120, 9))
