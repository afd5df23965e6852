"""Sequence models: Baum-Welch training and Viterbi decoding of padded sequences."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import log_softmax, logsumexp

KIND = "field"
X64 = True
STATES, SYMBOLS, LENGTH = 10, 24, 120


def expectations(model, tokens, length):
    start, moves, emissions = model
    scores, live = emissions[:, tokens].T, jnp.arange(LENGTH) < length

    def forward(alpha, inputs):
        score, on = inputs
        alpha = jnp.where(on, logsumexp(alpha[:, None] + moves, axis=0) + score, alpha)
        return alpha, alpha

    def backward(beta, inputs):
        score, on = inputs
        return jnp.where(on, logsumexp(moves + score + beta, axis=1), beta), beta

    last, alphas = lax.scan(forward, start + scores[0], (scores[1:], live[1:]))
    first, betas = lax.scan(backward, jnp.zeros(STATES), (scores[1:], live[1:]), reverse=True)
    alphas, betas = jnp.vstack([start + scores[0], alphas]), jnp.vstack([first, betas])
    evidence = logsumexp(last)
    visits = jnp.exp(alphas + betas - evidence) * live[:, None]
    pairs = jnp.exp(alphas[:-1, :, None] + moves + (scores + betas)[1:, None, :] - evidence)
    emitted = jnp.zeros((SYMBOLS, STATES)).at[tokens].add(visits)
    return (visits[0], jnp.sum(pairs * live[1:, None, None], axis=0), emitted.T), evidence


def viterbi(model, tokens):
    start, moves, emissions = model

    def extend(best, token):
        options = best[:, None] + moves
        return options.max(0) + emissions[:, token], options.argmax(0)

    best, pointers = lax.scan(extend, start + emissions[:, tokens[0]], tokens[1:])
    first, rest = lax.scan(lambda state, row: (row[state], state), best.argmax(), pointers, reverse=True)
    path = jnp.append(first, rest)
    # Paths may tie, so report the score of the path and not its states.
    return start[first] + moves[path[:-1], path[1:]].sum() + emissions[path, tokens].sum()


def train(model, tokens, lengths):
    def step(model, _):
        counts, evidence = jax.vmap(expectations, (None, 0, 0))(model, tokens, lengths)
        return tuple(log_softmax(jnp.log(c.sum(0) + 0.1)) for c in counts), evidence.sum() / lengths.sum()

    model, curve = lax.scan(step, model, None, length=4)
    return model, curve, jax.vmap(viterbi, (None, 0))(model, tokens)


def build():
    rng = np.random.default_rng(0)
    tokens = np.cumsum(rng.integers(-1, 3, (32, LENGTH)), axis=1) % SYMBOLS
    shapes = [(STATES,), (STATES, STATES), (STATES, SYMBOLS)]
    model = tuple(log_softmax(jnp.asarray(rng.normal(size=shape))) for shape in shapes)
    return jax.jit(train), (model, jnp.asarray(tokens), jnp.asarray(rng.integers(60, LENGTH + 1, 32)))
