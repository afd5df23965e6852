"""What a second CPU device, and a second single-threaded MPI rank, gain. It needs two idle cores and `mpiexec`."""

import os
import subprocess
import sys
import timeit
from functools import partial

import numpy as np

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

WIDTHS, BATCH = (784, 512, 512, 10), 4096


def best_seconds(call):
    return min(timeit.repeat(call, number=1, repeat=20))


def chain(key):
    """A random-walk Metropolis sampler."""

    def step(x, key):
        move, coin = jiffy.random.split(key)
        proposed = x + 0.3 * jiffy.random.normal(move, x.shape)
        return jnp.where(jnp.log(jiffy.random.uniform(coin)) < (x @ x - proposed @ proposed) / 2, proposed, x), None

    return lax.scan(step, jnp.zeros(32), jiffy.random.split(key, 100_000))[0]


def two_chains():
    jiffy.config.update("jax_num_cpu_devices", 2)
    keys = jiffy.random.split(jiffy.random.key(0))
    in_turn, side_by_side = jiffy.jit(lambda keys: lax.map(chain, keys)), jiffy.pmap(chain)
    np.testing.assert_allclose(in_turn(keys), side_by_side(keys), atol=1e-4)
    # A virtual core's speed varies with its neighbours. The best of many calls would set one lucky core against two.
    pairs = np.array([[timeit.timeit(partial(f, keys), number=1) for f in (in_turn, side_by_side)] for _ in range(100)])
    (one, two), gain = np.median(pairs, 0), np.median(pairs[:, 0] / pairs[:, 1])
    print(f"two chains: one device {one * 1e3:.1f} ms, two devices {two * 1e3:.1f} ms: {gain:.2f}x")


def loss(weights, x, labels):
    for w in weights[:-1]:
        x = jiffy.nn.relu(x @ w)
    return -jnp.take_along_axis(jiffy.nn.log_softmax(x @ weights[-1]), labels[:, None], 1).mean()


def one_rank():
    jiffy.distributed.initialize()
    rng, mesh = np.random.default_rng(0), jiffy.sharding.Mesh(jiffy.devices(), ("data",))
    weights = [rng.normal(0, m**-0.5, (m, n)).astype(np.float32) for m, n in zip(WIDTHS, WIDTHS[1:])]
    batch = rng.standard_normal((BATCH, WIDTHS[0]), np.float32), rng.integers(WIDTHS[-1], size=BATCH)
    weights, batch = (
        jiffy.device_put(x, jiffy.NamedSharding(mesh, spec))
        for x, spec in ((weights, jiffy.P()), (batch, jiffy.P("data")))
    )
    step = jiffy.jit(lambda weights, *batch: [w - 0.1 * g for w, g in zip(weights, jiffy.grad(loss)(weights, *batch))])
    seconds, report = best_seconds(lambda: step(weights, *batch)), jiffy.explain(step)(weights, *batch)
    if jiffy.process_index() == 0:
        print(seconds, sum(each.bytes_moved // 2 for each in report.steps if each.kind.startswith("all_")))


def ranks(count):
    command = ["mpiexec", "-n", str(count), sys.executable, __file__, "rank"]
    done = subprocess.run(command, env=os.environ | {"JIFFY_NUM_THREADS": "1"}, stdout=subprocess.PIPE, check=True)
    return tuple(map(float, done.stdout.split()))


if __name__ == "__main__":
    if sys.argv[1:] == ["rank"]:
        one_rank()
    else:
        two_chains()
        (one, _), (two, sent) = map(min, zip(*[(ranks(1), ranks(2)) for _ in range(3)]))
        print(f"a training step: one rank {one * 1e3:.1f} ms, two ranks {two * 1e3:.1f} ms: {one / two:.2f}x")
        print(f"each rank contributes {sent:,.0f} bytes to exchanges in a step")
