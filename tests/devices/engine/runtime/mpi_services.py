"""What each rank runs to try a job's store, checkpoints and large exchanges: `mpiexec -n N jiffy run THIS NAME`."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from jax._src.distributed import global_state
from jax.errors import JaxRuntimeError
from jax.experimental import multihost_utils
from numpy.testing import assert_array_equal

from jiffy._engine.runtime.jobs import processes
from jiffy._engine.topology.devices import roster

jax.distributed.initialize()
RANK, COUNT, CLIENT = jax.process_index(), jax.process_count(), global_state.client
ROWS = jax.NamedSharding(jax.make_mesh((COUNT,), ("d",)), jax.P("d"))
LINE = processes.Line(COUNT, RANK, frozenset([tuple(range(COUNT))]))
PATIENCE = 200_000  # Milliseconds.


def checkpoints(folder):
    import orbax.checkpoint as ocp

    state = {"x": jax.make_array_from_process_local_data(ROWS, np.full((2, 3), RANK, "f4"))}
    with ocp.CheckpointManager(folder, options=ocp.CheckpointManagerOptions(max_to_keep=1)) as manager:
        manager.save(0, args=ocp.args.StandardSave(state))
        manager.wait_until_finished()
        assert manager.restore(0, args=ocp.args.StandardRestore(state))["x"].sum() == 6

        state |= {"w": jax.device_put(np.arange(4.0), ROWS.update(spec=jax.P())), "step": 1}
        manager.save(1, args=ocp.args.StandardSave(state))
        while multihost_utils.process_allgather(manager.is_saving_in_progress()).any():
            assert state["x"].sum() == 6
        manager.wait_until_finished()
        restored = manager.restore(1, args=ocp.args.StandardRestore(state))
    assert restored["x"].sharding == ROWS and restored["step"] == 1 and os.listdir(folder) == ["1"]
    assert_array_equal(restored["x"].addressable_data(0), np.full((2, 3), RANK))
    assert_array_equal(restored["w"], np.arange(4))


def store():
    CLIENT.key_value_set(f"ranks/{RANK}", f"é{RANK}")
    assert CLIENT.blocking_key_value_get(f"/ranks//{(RANK + 1) % COUNT}", PATIENCE) == f"é{(RANK + 1) % COUNT}"
    CLIENT.key_value_set_bytes(f"ranks{RANK}", b"\xff" * 300_000)
    CLIENT.key_value_increment("count", 2)
    CLIENT.wait_at_barrier("again", PATIENCE)
    assert CLIENT.key_value_dir_get("ranks/") == [(f"ranks/{rank}", f"é{rank}") for rank in range(COUNT)]
    assert CLIENT.key_value_try_get("count") == str(2 * COUNT)
    CLIENT.wait_at_barrier("again", PATIENCE)
    CLIENT.key_value_delete("ranks")
    assert CLIENT.key_value_try_get_bytes("ranks0") == b"\xff" * 300_000
    CLIENT.wait_at_barrier("alone", PATIENCE, [RANK])
    for said, call in {
        "NOT_FOUND": lambda: CLIENT.key_value_try_get("ranks/0"),
        "ALREADY_EXISTS": lambda: CLIENT.key_value_set("count", "0"),
        "DEADLINE_EXCEEDED.*never": lambda: CLIENT.blocking_key_value_get("never", 5),
        "DEADLINE_EXCEEDED.*lacked": lambda: CLIENT.wait_at_barrier(f"only {RANK}", 5),
        "INVALID_ARGUMENT": lambda: CLIENT.wait_at_barrier("stranger", 5, [RANK, COUNT]),
    }.items():
        with pytest.raises(JaxRuntimeError, match=said):
            call()


def threads_beside_collectives():
    def meet(name):
        for step in range(3):
            CLIENT.wait_at_barrier(f"{name} {step}", PATIENCE)
            multihost_utils.sync_global_devices(name)

    with ThreadPoolExecutor(2) as pool:
        meetings = [pool.submit(meet, name) for name in "ab"]
        while not multihost_utils.process_allgather(all(each.done() for each in meetings)).all():
            pass
        assert [each.result() for each in meetings] == [None, None]
        call = multihost_utils.sync_global_devices
        pool.submit(call, "either thread").result() if RANK else call("either thread")

        if RANK == 0:  # Its first gather cannot end until the others are told to join it.
            before, first = roster.job.exchanges, pool.submit(multihost_utils.process_allgather, 1)
            while roster.job.exchanges == before:
                threading.Event().wait(0.001)
            with pytest.raises(RuntimeError, match="another thread of this process is in a collective"):
                multihost_utils.process_allgather(2)
            CLIENT.key_value_set("join", "")
        CLIENT.blocking_key_value_get("join", PATIENCE)
        assert (multihost_utils.process_allgather(1) if RANK else first.result()).sum() == COUNT


def broadcast():
    before = roster.job.bytes_sent
    x = multihost_utils.broadcast_one_to_all(np.full(1000, RANK, "f4"))
    assert x.base is None or x.base.nbytes == x.nbytes, x.base.nbytes
    assert not x.any() and (roster.job.bytes_sent - before < 100 or RANK == 0)
    tree = {"a": np.full((2, 3), RANK).T, "b": jnp.bfloat16(RANK), "c": np.zeros((0, 2)), "d": RANK}
    found = multihost_utils.broadcast_one_to_all(tree, is_source=RANK == 1)
    for name, leaf in tree.items():
        assert_array_equal(found[name], np.ones_like(leaf), strict=True)
    with pytest.raises(ValueError, match="same collective calls"):
        multihost_utils.broadcast_one_to_all(np.zeros(1 + RANK))


def exchanges(length):
    """Each kind, on rows of this many float32 numbers."""
    job, length, ranks = roster.job, int(length), range(COUNT)

    def row(rank):
        return np.resize(np.arange(251, dtype="f4") + rank, length)

    def check(found, expected):
        assert found.shape == expected.shape and (found == expected).all()

    for rank, found in zip(ranks, job.gather(row(RANK), LINE), strict=True):
        check(found, row(rank))
    del found
    check(job.broadcast(row(RANK), COUNT - 1), row(COUNT - 1))
    check(job.total(row(RANK), LINE), sum(map(row, ranks)))
    check(job.total_of_own_row(np.stack([row(rank) for rank in ranks]), LINE), COUNT * row(RANK))
    routes = [(0, (RANK + 1) % COUNT)], [(0, (RANK - 1) % COUNT)]
    check(job.send_rows(row(RANK)[None], LINE, routes)[0], row((RANK - 1) % COUNT))


def exchanges_in_parts():
    most, processes.MOST_BYTES = processes.MOST_BYTES, 240
    for length in (0, 1, 60, 61, 250):
        exchanges(length)
    processes.MOST_BYTES = most


def huge_gather():
    assert multihost_utils.process_allgather(np.zeros(2**29, "f4")).shape == (1, 2**29)


def blas_threads():
    jax.jit(jnp.linalg.inv)(jnp.eye(600))
    return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())


def everyday(folder):
    assert blas_threads() <= max(os.cpu_count() // COUNT, 1)
    for part in (store, threads_beside_collectives, broadcast, exchanges_in_parts):
        part()
    checkpoints(folder)
    if RANK:
        with pytest.raises(JaxRuntimeError, match="Process 0 has ended"):
            CLIENT.wait_at_barrier("too late", PATIENCE)


def limited_by_the_user():
    assert blas_threads() == 1
    roster.job.mpi.Finalize()


globals()[sys.argv[1]](*sys.argv[2:])
print(f"rank {RANK} is done")
