import jax
import jax.example_libraries.optimizers
import jax.example_libraries.stax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jiffy
from jiffy.example_libraries import optimizers, stax


def assert_leaves_close(ours, theirs):
    for mine, expected in zip(jiffy.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_allclose(mine, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda o: o.sgd(o.exponential_decay(0.1, 2, 0.5)),
        lambda o: o.momentum(o.inverse_time_decay(0.1, 2, 0.5, staircase=True), 0.9),
        lambda o: o.nesterov(o.polynomial_decay(0.1, 2, 0.01, 2.0), 0.9),
        lambda o: o.adagrad(o.piecewise_constant([1], [0.1, 0.2])),
        lambda o: o.rmsprop(0.1),
        lambda o: o.rmsprop_momentum(0.1),
        lambda o: o.adam(0.1),
        lambda o: o.adamax(0.1),
        lambda o: o.sm3(0.1),
    ],
)
def test_optimisers_follow_jax(make):
    def trained(library, module):
        init, update, get_params = make(module)
        state = init({"w": np.float32([[1, -2, 3], [0, 5, -6]]), "b": np.float32(0.5)})
        for step in range(4):
            state = update(step, module.clip_grads(get_params(state), 8.0), state)
        return get_params(module.pack_optimizer_state(module.unpack_optimizer_state(state)))

    assert_leaves_close(trained(jiffy, optimizers), trained(jax, jax.example_libraries.optimizers))


def test_a_stax_network_has_the_weights_and_outputs_of_jax():
    def run(library, s):
        branches = s.parallel(s.MaxPool((2, 2)), s.AvgPool((2, 2)))
        init, apply = s.serial(
            *(s.Conv(3, (2, 3), padding="SAME"), s.BatchNorm(), s.Relu, s.FanOut(2), branches, s.FanInConcat()),
            *(s.ConvTranspose(2, (2, 2), (2, 2)), s.Flatten, s.Dropout(0.7), s.Dense(4), s.LogSoftmax),
        )
        x = np.random.default_rng(0).standard_normal((2, 4, 4, 2), np.float32)

        def initialise_and_apply(key):
            shape, params = init(key, (-1, 4, 4, 2))
            assert shape[1:] == (4,)
            return params, apply(params, x, rng=key)

        return library.jit(initialise_and_apply)(library.random.key(0))

    assert_leaves_close(run(jiffy, stax), run(jax, jax.example_libraries.stax))
