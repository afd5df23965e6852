"""What each rank of a test's job runs: `mpiexec -n N jiffy run mpi_jobs.py NAME`."""

import os
import random
import signal
import sys
import warnings
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import jiffy
from jiffy._engine.topology.devices import roster

jax.distributed.initialize()
RANK, COUNT, LOCAL = jax.process_index(), jax.process_count(), jax.local_device_count()
MESH = Mesh(np.array(jax.devices()), ("data",))
BY_ROWS, WHOLE = NamedSharding(MESH, P("data")), NamedSharding(MESH, P())


def whole(x):
    return multihost_utils.process_allgather(x, tiled=True)


def loss(weights, images, words, labels):
    layout = "NHWC", "HWIO", "NHWC"
    seen = jax.nn.relu(lax.conv_general_dilated(images, weights["conv"], (1, 1), "SAME", dimension_numbers=layout))
    seen = lax.reduce_window(seen, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID").reshape(len(images), -1)
    step = lambda h, word: (jnp.tanh(h @ weights["recur"] + word), None)  # noqa: E731
    read, _ = lax.scan(step, jnp.zeros((len(words), 6)), weights["embed"][words].swapaxes(0, 1))
    logits = jnp.concatenate([seen, read], 1) @ weights["out"]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def descend(weights, *batch, average=lambda slopes: slopes):
    return jax.tree.map(lambda w, slope: w - 0.1 * slope, weights, average(jax.grad(loss)(weights, *batch)))


def train():
    rng = np.random.default_rng(0)
    shapes = {"conv": (3, 3, 1, 2), "embed": (11, 6), "recur": (6, 6), "out": (14, 3)}
    start = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    batch = rng.normal(size=(64, 4, 4, 1)).astype(np.float32), rng.integers(11, size=(64, 5)), rng.integers(3, size=64)
    own = [np.split(x, COUNT)[RANK] for x in batch]

    def after_steps(step, weights, batch):
        for _ in range(5):
            before, weights = roster.job.bytes_sent, step(weights, *batch)
        assert roster.job.bytes_sent - before in (0, sum(w.nbytes for w in start.values())), (
            "More than gradients moved."
        )
        return weights

    alone, averaged = (
        after_steps(jax.jit(descend), start, batch),
        partial(descend, average=partial(lax.pmean, axis_name="data")),
    )
    spread = jax.make_array_from_process_local_data(BY_ROWS, own)
    copies = jax.tree.map(lambda w: np.stack([w] * LOCAL), start)
    dealt = [np.stack(np.split(x, LOCAL)) for x in own]
    by_map = jax.shard_map(averaged, mesh=MESH, in_specs=(P(), *[P("data")] * 3), out_specs=P(), check_vma=False)
    for together in (
        after_steps(jax.jit(descend), jax.device_put(start, WHOLE), spread),
        after_steps(jax.jit(by_map), start, spread),
        jax.tree.map(lambda x: x[0], after_steps(jax.pmap(averaged, "data"), copies, dealt)),
    ):
        jax.tree.map(partial(assert_allclose, atol=1e-5), together, alone)
    assert np.abs(alone["out"] - start["out"]).max() > 0.01


def exchange():
    assert (jax.device_count(), jax.local_devices()[0].process_index) == (COUNT * LOCAL, RANK)
    ranks = np.arange(COUNT)
    assert_array_equal(multihost_utils.process_allgather(RANK), ranks)
    assert multihost_utils.broadcast_one_to_all(RANK + 5) == 5
    multihost_utils.sync_global_devices("here")
    with pytest.raises(AssertionError):
        multihost_utils.assert_equal(RANK)

    size = COUNT * LOCAL
    ring, table = [(n, (n + 1) % size) for n in range(size)], np.arange(size * size).reshape(size, size)
    talk = lambda x: (lax.pmax(x, "i"), lax.ppermute(x, "i", ring), lax.all_to_all(x, "i", 0, 0), lax.axis_index("i"))  # noqa: E731
    wanted = np.stack([table[-1]] * size), np.roll(table, 1, 0), table.T, np.arange(size)
    for found, everyone in zip(jax.pmap(talk, "i")(np.split(table, COUNT)[RANK]), wanted):
        assert_array_equal(found, np.split(everyone, COUNT)[RANK])
    assert jax.pmap(lambda x: lax.psum(x, "i"), "i")(np.array([RANK])).tolist() == [ranks.sum()]
    counted = jax.pmap(lambda x: lax.fori_loop(0, 10**5, lambda _, s: (s[0] + RANK, s[1] / 2), (0, x))[0])
    assert counted(np.ones(LOCAL)).tolist() == [10**5 * RANK] * LOCAL
    halve = partial(lax.while_loop, lambda x: x[0] > 1, lambda x: x / 2)
    halved = jax.jit(jax.shard_map(halve, mesh=MESH, in_specs=P("data"), out_specs=P("data")))
    starts = jax.device_put(3.0 ** np.arange(size), BY_ROWS)
    assert_allclose(whole(halved(starts)), [3**n / 2 ** np.ceil(n * np.log2(3)) for n in range(size)])
    assert ("side_by_side" in [step.kind for step in jiffy.explain(halved)(starts).steps]) == (LOCAL > 1)
    seen = []
    jax.pmap(lambda x: jax.debug.callback(seen.append, lax.axis_index("i")), "i")(np.zeros(LOCAL))
    assert seen == [device.id for device in jax.local_devices()]

    values = np.arange(32.0).reshape(8, 4)
    x = multihost_utils.host_local_array_to_global_array(np.split(values, COUNT)[RANK], MESH, P("data"))
    assert not x.is_fully_addressable and (x * 2).sharding == BY_ROWS and x.sum() == values.sum()
    with pytest.raises(RuntimeError, match="cannot address"):
        np.asarray(x)
    with jax.debug_nans(True):
        assert (x * 2).sum() == 2 * values.sum()
        with pytest.raises(FloatingPointError, match="one process"):
            jax.jit(lambda x: jnp.sqrt(-1 - x))(x)
    backwards = NamedSharding(Mesh(np.array(jax.devices()[::-1]), ("data",)), P(None, "data"))
    for shard in jax.device_put(x, backwards).addressable_shards:
        assert_array_equal(shard.data, np.split(values, size, 1)[-1 - shard.device.id])
    assert_array_equal(whole(jax.jit(jnp.add)(x, jax.device_put(x, backwards))), 2 * values)
    assert_array_equal(whole(jnp.cumsum(x, 0)), values.cumsum(0))
    steps = jiffy.explain(lambda x: jnp.sort(x, 0).T @ x)(x).steps
    assert [(step.kind, len(step.places)) for step in steps if step.kind.startswith("all_")] == [
        ("all_gather", 1),
        ("all_reduce", 1),
    ]


def eager():
    """Functions that read their arguments when they can."""
    table, labels = np.arange(32.0).reshape(8, 4), np.int32([2, 1, 3, 3, 1, 2, 1, 1])
    for function in (
        lambda x, i: (x[jnp.arange(8), i], x.at[i].add(1), jnp.take_along_axis(x, i[:, None], 1), jnp.array([x, x])),
        lambda x, i: (jnp.searchsorted(x[:, 0], i), jnp.histogram(x, 3), jnp.nonzero(i > 1, size=5), i**i, 7 % i),
        lambda x, i: (jnp.bincount(i, length=4), jnp.repeat(i, i, total_repeat_length=9), jnp.quantile(x, i / 4)),
    ):
        found = whole(function(*jax.device_put((table, labels), BY_ROWS)))
        jax.tree.map(partial(assert_allclose, rtol=1e-6), found, function(jnp.asarray(table), jnp.asarray(labels)))
    assert "shape=(8,)" in str(jax.device_put(labels, BY_ROWS))


def disagree():
    uneven, x = np.ones(LOCAL * (1 + RANK)), jax.device_put(np.ones(8), BY_ROWS)
    for call in (
        lambda: jax.make_array_from_process_local_data(BY_ROWS, uneven).mean(),
        lambda: multihost_utils.process_allgather(uneven),
        lambda: whole(x) if RANK else x.sum(),
    ):
        with pytest.raises(ValueError, match=r"mpi_jobs.py:\d+: every process must make the same collective calls"):
            call()
    assert x.sum() == 8


def traffic():
    """A collective moves only what it must."""
    size = COUNT * LOCAL
    values = np.arange(size * size * 8, dtype=np.float32).reshape(size * size, 8)
    blocks, chain = values.reshape(size, size, 8), [(n, n + 1) for n in range(size - 1)]
    cases = [
        (partial(lax.ppermute, perm=chain), "ppermute", np.concatenate([0 * blocks[:1], blocks[:-1]])),
        (partial(lax.all_to_all, split_axis=0, concat_axis=0), "all_to_all", blocks.swapaxes(0, 1)),
        (partial(lax.psum_scatter, tiled=True), "reduce_scatter", blocks.sum(0)),
    ]
    x = jax.device_put(values, BY_ROWS)
    for collective, kind, wanted in cases:
        mapped = jax.jit(
            jax.shard_map(partial(collective, axis_name="data"), mesh=MESH, out_specs=P("data"), in_specs=P("data"))
        )
        before, found = roster.job.bytes_sent, mapped(x)
        assert roster.job.bytes_sent - before <= values.nbytes // COUNT
        assert_array_equal(whole(found), wanted.reshape(-1, 8))
        assert [step.kind for step in jiffy.explain(mapped)(x).steps if step.kind not in ("kernel", "copy")] == [kind]


def grid(rows):
    """Arrays on a mesh with two axes, cut in every way."""
    mesh = Mesh(np.array(jax.devices()).reshape(int(rows), -1), ("x", "y"))
    values = np.random.default_rng(0).standard_normal((2 * mesh.size,) * 2).astype(np.float32) / 4
    specs = P("x", "y"), P("y", "x"), P("x"), P(None, "y"), P(("x", "y")), P(None, ("y", "x")), P()
    shardings = [NamedSharding(mesh, spec) for spec in specs]
    slope = jax.jit(jax.grad(lambda a, b: jnp.tanh(a @ b).sum()))
    for one, other in zip(shardings, shardings[1:] + shardings[:1]):
        a, b = jax.device_put(values, one), jax.make_array_from_callback(values.shape, other, values.__getitem__)
        for shard in a.addressable_shards + jax.jit(lambda a: a, out_shardings=other)(a).addressable_shards:
            assert_array_equal(shard.data, values[shard.index])
        own = multihost_utils.global_array_to_host_local_array(a, mesh, one.spec)
        assert_array_equal(whole(multihost_utils.host_local_array_to_global_array(own, mesh, one.spec)), values)
        assert_allclose(whole(slope(a, b)), slope(values, values), atol=1e-5)

    def product(a, b):
        return lax.psum_scatter(a @ b, "y", scatter_dimension=1, tiled=True)

    mapped = jax.jit(jax.shard_map(product, mesh=mesh, in_specs=(P("x", "y"), P("y")), out_specs=P("x", "y")))
    a, b = jax.device_put((values, values), (shardings[0], NamedSharding(mesh, P("y"))))
    before, found = roster.job.bytes_sent, mapped(a, b)
    if mesh.lines:
        assert roster.job.bytes_sent - before <= values.nbytes // int(rows), "More than one block of rows moved."
    assert_allclose(whole(found), values @ values, atol=1e-5)


def programs(count="25", first="0", rows="1"):
    """Generated programs give the same results with their arguments cut at random."""
    sys.path.append(str(Path(__file__).parents[3] / "oracle" / "engine" / "compiler"))
    warnings.filterwarnings("ignore", ".* has been compiled")
    import random_programs

    def spread(rng, x):
        entries, lengths = [()] * x.ndim, list(x.shape)
        for name, size in rng.sample(mesh.shape_tuple, 2):
            if axes := [axis for axis, length in enumerate(lengths) if length and length % size == 0]:
                axis = rng.choice(axes)
                entries[axis], lengths[axis] = (*entries[axis], name), lengths[axis] // size
        return jax.device_put(x, NamedSharding(mesh, P(*entries)))

    mesh = Mesh(np.array(jax.devices()).reshape(int(rows), -1), ("x", "y"))

    for seed in range(int(first), int(first) + int(count)):
        with jax.enable_x64(True):
            function, args = random_programs.program(jiffy, 2 * seed + 1)
            results = jax.jit(function)(*jax.tree.map(partial(spread, random.Random(seed)), args))
            for got, wanted in zip(results, jax.jit(function)(*args), strict=True):
                scale = max(1, np.abs(wanted).max(initial=0))
                assert_allclose(whole(got), wanted, rtol=0, atol=1e-9 * scale, err_msg=f"seed {seed}")


def fail(how):
    x = jax.device_put(np.ones(COUNT * LOCAL), BY_ROWS)
    for step in range(10**6):
        if RANK == 1 and step == 3:
            print("Failing at step 3.", file=sys.stderr, flush=True)
            if how == "raise":
                raise ValueError("a bad batch")
            if how == "shutdown":
                jax.distributed.shutdown()
            sys.exit(0) if how != "kill" else os.kill(os.getpid(), signal.SIGKILL)
        x.sum()


globals()[sys.argv[1]](*sys.argv[2:])
print(f"rank {RANK} is done")
