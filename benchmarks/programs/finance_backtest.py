"""Finance: a risk-parity backtest with GARCH volatilities and moving correlations."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "field"
X64 = True
DAYS, ASSETS = 1500, 12


def garch(returns, alpha, beta):
    level = returns.var() * (1 - alpha - beta)

    def step(variance, r):
        return level + alpha * r**2 + beta * variance, variance

    return jnp.sqrt(lax.scan(step, returns.var(), returns)[1])


def risk_parity(covariance):
    def objective(y):
        return 0.5 * y @ covariance @ y - jnp.log(y).mean()

    def newton(state):
        y, _, count = state
        slope = jax.grad(objective)(y)
        move = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(jax.hessian(objective)(y)), slope)
        decrement = jnp.sqrt(ASSETS * slope @ move)
        return y - move / (1 + decrement), decrement, count + 1

    start = 1 / jnp.sqrt(jnp.diag(covariance)) / ASSETS
    y, _, _ = lax.while_loop(lambda s: (s[1] > 1e-7) & (s[2] < 30), newton, (start, 1.0, 0))
    return y / y.sum()


def backtest(returns, memory):
    volatilities = jax.vmap(garch, (1, None, None), 1)(returns, 0.07, 0.9)

    def day(state, today):
        weights, moment, wealth = state
        t, r, volatility = today
        scale = volatility * lax.rsqrt(jnp.diag(moment))
        covariance = 252 * moment * jnp.outer(scale, scale)
        wanted = lax.cond(t % 10 == 0, risk_parity, lambda _: weights, covariance)
        gain = wanted @ r - 5e-4 * jnp.abs(wanted - weights).sum()
        moment = memory * moment + (1 - memory) * jnp.outer(r / volatility, r / volatility)
        return (wanted * (1 + r) / (1 + wanted @ r), moment, wealth * (1 + gain)), (gain, wealth)

    start = (jnp.ones(ASSETS) / ASSETS, jnp.eye(ASSETS), 1.0)
    (weights, _, _), (gains, wealth) = lax.scan(day, start, (jnp.arange(DAYS), returns, volatilities))
    at_risk = jnp.quantile(gains, 0.05)
    return {
        "weights": weights,
        "sharpe": jnp.sqrt(252) * gains.mean() / gains.std(),
        "drawdown": jnp.max(1 - wealth / lax.cummax(wealth)),
        "shortfall": jnp.mean(gains, where=gains <= at_risk),
        "monthly": jnp.prod(1 + gains.reshape(-1, 20), axis=1) - 1,
    }


def build():
    rng = np.random.default_rng(0)
    factors = rng.standard_t(6, (DAYS, 3)) @ rng.uniform(0, 0.006, (3, ASSETS))
    returns = 4e-4 + factors + rng.normal(size=(DAYS, ASSETS)) * rng.uniform(0.004, 0.015, ASSETS)
    return jax.jit(jax.vmap(backtest, (None, 0))), (jnp.asarray(returns), jnp.array([0.94, 0.97, 0.98, 0.99]))
