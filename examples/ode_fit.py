"""Fit a predator-prey model to noisy counts by differentiating through a diffrax solve, and plot it to ode_fit.png.

Needs: pip install diffrax optax tqdm matplotlib
"""

# ruff: noqa: E402
import jiffy

jiffy.install()  # From here on `jax` is jiffy, for diffrax and optax too.

import diffrax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
from tqdm import trange

TRUE_RATES = jnp.array([1.5, 1.0, 3.0, 1.0])
STEPS = 600
TIMES = jnp.linspace(0, 6, 60)


def field(t, populations, rates):
    prey, predators = populations
    return jnp.stack([(rates[0] - rates[1] * predators) * prey, (rates[3] * prey - rates[2]) * predators])


@jax.jit
def simulate(rates):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Tsit5(),
        t0=TIMES[0],
        t1=TIMES[-1],
        dt0=0.1,
        y0=jnp.ones(2),
        args=rates,
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(rtol=1e-4, atol=1e-6),
    ).ys


observed = simulate(TRUE_RATES) * jnp.exp(0.1 * jax.random.normal(jax.random.key(0), (len(TIMES), 2)))
optimiser = optax.adam(optax.cosine_decay_schedule(0.05, STEPS))


def misfit(log_rates):
    return jnp.mean(jnp.log(simulate(jnp.exp(log_rates)) / observed) ** 2)


@jax.jit
def step(log_rates, state):
    updates, state = optimiser.update(jax.grad(misfit)(log_rates), state)
    return log_rates + updates, state


guess = jnp.array([2.0, 1.5, 2.0, 1.5])
log_rates, state = jnp.log(guess), optimiser.init(guess)
for _ in trange(STEPS, desc="fitting"):
    log_rates, state = step(log_rates, state)
rates = jnp.exp(log_rates)
print(f"fitted {rates.round(2)}, true {TRUE_RATES}, largest error {abs(rates / TRUE_RATES - 1).max():.0%}")

figure, panels = plt.subplots(2, sharex=True, layout="constrained")
for species, (name, panel) in enumerate(zip(["prey", "predators"], panels)):
    panel.plot(TIMES, observed[:, species], ".", label="observed")
    panel.plot(TIMES, simulate(guess)[:, species], ":", label="first guess")
    panel.plot(TIMES, simulate(rates)[:, species], label="fit")
    panel.set_ylabel(name)
panel.set_xlabel("time")
panel.legend()
figure.savefig("ode_fit.png")
