"""`pmap`, `shard_map` and sharded `jit` on several GPUs of one process."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from on_any_card import CPU, SIMULATED, counted, cupy, only_simulated, stalled, stream_of

import jiffy
import jiffy.numpy as jnp
from jiffy import P, lax
from jiffy.sharding import Mesh, NamedSharding

COUNT = 4 if jiffy.device_count() >= 4 else 2
if jiffy.device_count() < COUNT:
    pytest.skip("needs several GPUs", allow_module_level=True)
CARDS = jiffy.devices()[:COUNT]
LINE, GRID = Mesh(CARDS, ("x",)), Mesh(np.reshape(CARDS, (2, -1)), ("x", "y"))
ROWS = NamedSharding(LINE, P("x"))
A = np.random.default_rng(0).standard_normal((128, 64), np.float32)
close = partial(assert_allclose, rtol=1e-4, atol=1e-4)


def test_each_card_is_a_device_and_arrays_move_between_them_directly():
    assert [str(card) for card in CARDS[:2]] == ["cuda:0", "cuda:1"]
    assert pickle.loads(pickle.dumps(CARDS[1])) is CARDS[1]
    double = jiffy.jit(lambda x: x * 2)
    with stalled(*map(stream_of, CARDS)), counted(CARDS[0]) as counts:
        x = double(jiffy.device_put(double(A), CARDS[1]))
        assert x.device is CARDS[1] and cupy.cuda.runtime.getDevice() == 0
        assert_array_equal(x, 4 * A)
    assert not counts["downloaded"] and x.__dlpack_device__() == (2, 1)
    with pytest.raises(ValueError, match="incompatible devices"):
        x + jiffy.device_put(A, CARDS[0])


SPECS = [P(), P("x"), P(None, "y"), P("y", "x"), P(("x", "y")), P(("y", "x"))]


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_layouts(spec):
    sharding = NamedSharding(GRID, spec)
    for source in (A, jnp.asarray(A) + 0, *(jiffy.device_put(A, NamedSharding(GRID, other)) for other in SPECS)):
        x = jiffy.device_put(source, sharding)
        assert x.sharding == sharding and [shard.data.device for shard in x.addressable_shards] == CARDS
        for shard in x.addressable_shards:
            assert_array_equal(shard.data, A[shard.index])
    again = jiffy.make_array_from_single_device_arrays(A.shape, sharding, [s.data for s in x.addressable_shards])
    for y in (again, again * 1, jiffy.device_put(again, CARDS[1]), jiffy.device_put(again, CPU)):
        assert_array_equal(y, A)


def test_a_card_keeps_only_its_own_block():
    before = CARDS[1].memory_stats()["bytes_in_use"]
    x = jiffy.device_put(np.ones((1024, 256), np.float32), ROWS)
    assert 0 < CARDS[1].memory_stats()["bytes_in_use"] - before <= x.nbytes // COUNT
    with pytest.raises(ValueError, match="several GPUs"):
        x.unsafe_buffer_pointer()


def loss(w, x):
    return jnp.mean(jnp.tanh(x @ w[0]) @ w[1]) ** 2 + jnp.mean(jnp.tanh(x @ w[0]) ** 2)


def descend(w, x, combine=lambda g: g):
    return jiffy.tree.map(lambda w, g: w - combine(g), w, jiffy.grad(lambda w: jnp.mean(jnp.tanh(x @ w[0]) @ w[1]))(w))


WEIGHTS = A[:64] / 8, A[64:] / 8
mean = partial(lax.pmean, axis_name="x")


@pytest.mark.parametrize("way", ["jit", "shard_map", "pmap"])
def test_data_parallel_training_moves_only_gradients_and_updates_in_place(way):
    expected, w, x = jiffy.device_put(WEIGHTS, CPU), jiffy.device_put(WEIGHTS, NamedSharding(LINE, P())), A
    step = jiffy.jit(descend, donate_argnums=0, in_shardings=(NamedSharding(LINE, P()), ROWS))
    if way == "shard_map":
        specs = {"in_specs": (P(), P("x")), "out_specs": P(), "check_vma": False}
        step = jiffy.jit(jiffy.shard_map(partial(descend, combine=mean), mesh=LINE, **specs), donate_argnums=0)
    if way == "pmap":
        step = jiffy.pmap(partial(descend, combine=mean), "x", donate_argnums=0, devices=CARDS)
        w, x = tuple(np.stack([each] * COUNT) for each in WEIGHTS), A.reshape(COUNT, -1, 64)
    w, expected = step(w, x), descend(expected, A)
    for _ in range(3):
        places = {each.addressable_data(1).unsafe_buffer_pointer() for each in w}
        with counted(CARDS[1]) as counts:
            w, expected = step(w, x), descend(expected, A)
        assert places == {each.addressable_data(1).unsafe_buffer_pointer() for each in w}
    for got, wanted in zip(w, expected):
        close(got, np.broadcast_to(wanted, got.shape))
    if SIMULATED:
        assert (counts["allReduce"], counts["allGather"], counts["waits"]) == (2, 0, 0)
        assert counts["uploaded"] + counts["received"] == A.nbytes // COUNT


def test_a_model_that_is_cut_along_two_axes():
    specs = (P(None, "y"), P("y")), P("x")
    w, x = jiffy.device_put((WEIGHTS, A), jiffy.tree.map(partial(NamedSharding, GRID), specs))
    with stalled(*map(stream_of, CARDS)):
        got = jiffy.jit(jiffy.value_and_grad(loss))(w, x)
        jiffy.tree.map(close, got, jiffy.value_and_grad(loss)(*jiffy.device_put((WEIGHTS, A), CPU)))


def test_explicit_axes_and_eager_operations():
    with jiffy.set_mesh(jiffy.make_mesh((COUNT,), ("x",))):
        x = jiffy.device_put(A, P("x"))
        y = jnp.sin(x) @ A.T + jnp.zeros((128, 128), out_sharding=P("x"))
        assert y.sharding.spec == P("x", None) and y._host is None
        close(y.sum(0), (np.sin(A) @ A.T).sum(0), atol=1e-3)
        close(jiffy.reshard(y, P(None, "x")), np.sin(A) @ A.T)
        assert float(x.max() + 1) == A.max() + 1


BLOCKS = A.reshape(COUNT, -1, 64)
COLLECTIVES = {
    "psum": (lambda x: lax.psum(x, "x"), np.tile(BLOCKS.sum(0), (COUNT, 1))),
    "pmax": (lambda x: lax.pmax(x, "x"), np.tile(BLOCKS.max(0), (COUNT, 1))),
    "all_gather": (lambda x: lax.all_gather(x, "x", tiled=True), np.tile(A, (COUNT, 1))),
    "psum_scatter": (lambda x: lax.psum_scatter(x, "x", tiled=True), BLOCKS.sum(0)),
    "ppermute": (
        lambda x: lax.ppermute(x, "x", [(n, n + 1) for n in range(COUNT - 1)]),
        np.concatenate([0 * BLOCKS[0], *BLOCKS[:-1]]),
    ),
    "all_to_all": (lambda x: lax.all_to_all(x, "x", 1, 0, tiled=True), np.concatenate(np.split(A, COUNT, 1))),
    "axis_index": (lambda x: x * lax.axis_index("x"), (BLOCKS * np.arange(COUNT)[:, None, None]).reshape(A.shape)),
}


@pytest.mark.parametrize("way", [jiffy.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize("function, expected", COLLECTIVES.values(), ids=COLLECTIVES)
def test_collectives(function, expected, way):
    got = way(jiffy.shard_map(function, mesh=LINE, in_specs=P("x"), out_specs=P("x")))(A)
    assert got.sharding == ROWS
    close(got, expected)


def test_a_loop_with_a_collective_and_loops_that_end_apart():
    def together(x):
        return lax.while_loop(lambda y: lax.psum(y.sum(), "x") < 1e6, lambda y: y[::-1] * 2, x)

    def apart(x):
        return lax.while_loop(lambda y: y.max() < 3000, lambda y: y[::-1] + 256, x)

    x = np.ones((COUNT, 17_000), np.float32)
    assert_array_equal(jiffy.pmap(together, "x")(x), 64 // COUNT)
    starts = 2 ** np.arange(9, 9 + COUNT)[:, None]
    assert_array_equal(jiffy.pmap(apart)(x * starts), x * np.maximum(starts, 3072))


def test_one_pmaps_result_goes_to_another_without_moving():
    x, second = jiffy.pmap(jnp.sin)(BLOCKS), jiffy.pmap(jnp.cos)
    with counted(CARDS[1]) as counts:
        y = second(x)
    close(y[1], np.cos(np.sin(BLOCKS[1])))
    assert set(counts) <= {"launches", "mallocs", "unloads"}


def test_a_callback_runs_once_outside_a_map_and_once_for_each_card_inside():
    def count(x):
        seen.append(x.shape)
        return x + len(seen)

    def function(x):
        return jiffy.experimental.io_callback(count, jiffy.ShapeDtypeStruct(x.shape, x.dtype), x) * 2

    seen, x = [], jiffy.device_put(A, NamedSharding(GRID, P("x", "y")))
    for shard in jiffy.jit(function)(x).addressable_shards:
        close(shard.data, (A[shard.index] + 1) * 2)
    assert seen == [A.shape]
    jiffy.jit(jiffy.shard_map(function, mesh=GRID, in_specs=P("x", "y"), out_specs=P("x", "y")))(x)
    assert seen[1:] == [x.sharding.shard_shape(A.shape)] * COUNT


def test_an_error_on_one_card_leaves_them_all_usable():
    def function(x, failing):
        checked = jiffy.pure_callback(lambda n, bad: np.int32(1 // int(n - bad)), failing, lax.axis_index("x"), failing)
        return lax.psum(x + 0 * checked, "x")

    mapped = jiffy.pmap(function, "x", in_axes=(0, None))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        mapped(BLOCKS, 1)
    close(mapped(BLOCKS, 9)[0], BLOCKS.sum(0))


def test_donation_spares_a_shard_that_is_still_held():
    x = jiffy.device_put(A, ROWS)
    held = x.addressable_data(1)
    close(jiffy.jit(lambda x: x + 1, donate_argnums=0)(x), A + 1)
    assert x.is_deleted()
    assert_array_equal(held, BLOCKS[1])


@only_simulated
def test_cards_that_fall_out_of_step_raise():
    rows, whole = jiffy.device_put(A, ROWS), NamedSharding(LINE, P())
    copies = [jiffy.device_put(np.array([n + 1]), card) for n, card in enumerate(CARDS)]
    limit = jiffy.make_array_from_single_device_arrays((1,), whole, copies)
    with pytest.raises(RuntimeError, match="same collective"):
        jiffy.jit(lambda x, y: lax.fori_loop(0, x[0], lambda _, y: y - y.mean(), y))(limit, rows)


def test_explain_lists_the_exchanges():
    report = jiffy.explain(lambda x: x - x.mean(0))(jiffy.device_put(A, ROWS))
    assert [step.kind for step in report.steps if step.kind != "kernel"] == ["all_reduce"]
