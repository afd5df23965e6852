"""V-trace, advantage estimates, a categorical Q-learning loss and a policy gradient, over a batch of episodes."""

import jax
import jax.numpy as jnp
import rlax


def episode(key):
    keys = jax.random.split(key, 5)
    values, rewards = jax.random.normal(keys[0], (51,)), jax.random.normal(keys[1], (50,))
    logits, discounts = jax.random.normal(keys[2], (50, 6)), jnp.full(50, 0.97)
    actions = rlax.softmax().sample(keys[3], logits)
    ratios = rlax.categorical_importance_sampling_ratios(logits * 0.8, logits, actions)
    advantages = rlax.truncated_generalized_advantage_estimation(rewards, discounts, 0.9, values)
    atoms, q = jnp.linspace(-5, 5, 21), jax.random.normal(keys[4], (2, 6, 21))
    return {
        "actions": actions,
        "vtrace": rlax.vtrace(values[:-1], values[1:], rewards, discounts, ratios),
        "policy gradient": jax.grad(rlax.policy_gradient_loss)(logits, actions, advantages, jnp.ones(50)),
        "categorical": rlax.categorical_q_learning(atoms, q[0], actions[0], rewards[0], discounts[0], atoms, q[1]),
    }


def prepare():
    episodes, keys = jax.jit(jax.vmap(episode)), jax.random.split(jax.random.key(0), 64)
    return lambda: episodes(keys)
