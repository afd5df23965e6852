"""What Pallas kernels compute, beside JAX's interpreter and NumPy."""

import importlib
import itertools
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pallas_kernels import CASES, Kernels, checked, normal, softmax

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy.compat.unsupported import is_refusal
from jiffy.experimental import checkify, pallas as pl
from jiffy.experimental.pallas import tpu, triton

OURS, THEIRS = Kernels("jiffy"), Kernels("jax")
X = np.arange(10, dtype=np.float32)
call, close = OURS.call, partial(assert_allclose, rtol=1e-4, atol=1e-4)


def copy(x_ref, o_ref):
    o_ref[...] = x_ref[...]


@pytest.mark.parametrize("name", CASES)
def test_realistic_kernels(name):
    close(checked(OURS, name), checked(THEIRS, name))


def moved(k, length, source, target=lambda i: i, dims=(4, 4), grid=3):
    specs = k.pl.BlockSpec(dims[:1], source), k.pl.BlockSpec(dims[1:], target)
    return k.call(copy, (length,), X, grid=grid, in_specs=specs[:1], out_specs=specs[1])


def updating(k, **options):
    def kernel(x_ref, o_ref):
        x_ref[...] += 1
        o_ref[...] = o_ref[...] * 2 + x_ref[...] if options else x_ref[...]

    return k.call(kernel, X.shape, X, grid=3, **options)


def with_trees(k):
    def kernel(pair, nothing, scalar, outs, flags):
        outs["sum"][...] = pair[0][...] + pair[1][...] * scalar[...]
        flags[0] = False

    types = [{"sum": k.jax.ShapeDtypeStruct((10,), "float32"), "unset": k.jax.ShapeDtypeStruct((2,), "int8")}]
    return k.call(kernel, [*types, k.jax.ShapeDtypeStruct((2,), bool)], [X, X[::-1]], None, 2.0)


def with_loops(k):
    def kernel(x_ref, o_ref):
        @k.pl.with_scoped(k.tpu.VMEM((10,), "float32"))
        def reverse(source, spare):
            k.pl.loop(0, 10)(lambda i: spare.set(source[i], 9 - i))
            return spare[...]

        odd = k.pl.loop(1, 10, step=2, init_carry=0.0)(lambda i, total: total + x_ref[i])
        o_ref[...] = reverse(x_ref) + odd + k.pl.dot(x_ref[...][None], x_ref[...][None], trans_b=True)[0]

    return k.call(kernel, X.shape, X)


def with_atomics(k):
    def kernel(x_ref, _, o_ref):
        k.triton.atomic_add(o_ref, k.pl.program_id(0) % 2, x_ref[k.pl.program_id(0)])
        k.triton.atomic_max(o_ref, k.jnp.int32(2), x_ref[k.pl.program_id(0)] % 7)

    return k.call(kernel, (3,), X, np.zeros(3, np.float32), grid=10, input_output_aliases={1: 0})


CORNERS = {
    "a ragged input": lambda k: moved(k, 12, lambda i: i),
    "a ragged output": lambda k: moved(k, 7, lambda i: 1 - i, grid=2),
    "blocks that are never written": lambda k: moved(k, 16, lambda i: 0, lambda i: 2 * i, grid=2),
    "stray indices": lambda k: moved(k, 12, lambda i: 3 * i - 1),
    "the last visit counts": lambda k: moved(k, 8, lambda i: i, lambda i: i % 2),
    "no index map": lambda k: moved(k, 4, None, None),
    "padded elements": lambda k: moved(k, 12, lambda i: 4 * i, dims=(k.pl.Element(4, (1, 2)), k.pl.Blocked(4))),
    "overlapping elements": lambda k: moved(k, 7, lambda i: i, lambda i: 2 * i, (4, k.pl.Element(4, (1, 0)))),
    "an empty grid": lambda k: k.call(copy, X.shape, X, grid=(2, 0)),
    "a written input": updating,
    "an alias": lambda k: updating(k, input_output_aliases={0: 0}),
    "pytrees": with_trees,
    "loops and scopes": with_loops,
    "atomics": with_atomics,
}


@pytest.mark.filterwarnings("ignore:.*pallas.dot was moved")
@pytest.mark.parametrize("run", CORNERS.values(), ids=CORNERS)
def test_corners_agree_with_the_interpreter(run):
    (ours, our_tree), (theirs, their_tree) = (k.jax.tree.flatten(run(k)) for k in (OURS, THEIRS))
    assert str(our_tree) == str(their_tree)
    for found, expected in zip(ours, theirs):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("seed", range(400 if os.environ.get("JIFFY_TEST_SWEEP") == "1" else 12))
def test_any_launch_means_its_steps_in_order(seed):
    """Random grids and index maps, with a kernel for which order matters, and scratch that is reset now and then."""
    rng = np.random.default_rng(seed)
    grid, block = tuple(rng.integers(1, 4, 3).tolist()), rng.integers(1, 4, 2).tolist()
    shape, resets, has_scratch = tuple(rng.integers(1, 10, 2).tolist()), rng.random(3) < 0.5, rng.random() < 0.6
    choices = np.vstack([np.eye(3, dtype=int)] * 3 + [[0, 0, 0], [1, 1, 0], [grid[1], 1, 0]])
    maps = [partial(lambda m, *ids: [sum(map(lambda a, b: a * b, row, ids)) for row in m], m) for m in
            choices[rng.integers(len(choices), size=(2, 2))].tolist()]  # fmt: skip

    def step(ids, x, o, s, when):
        if has_scratch:
            when(sum(i * int(r) for i, r in zip(ids, resets)) == 0)(lambda: s.__setitem__(..., 1))
            s[...] = (s[...] * 3 + ids[0]) % 101
        o[...] = (o[...] * 5 + x[...] + ids[1] + 7 * ids[2] + (s[...] if has_scratch else 0)) % 1009

    def part(array, indices):
        starts = [min(i, (length - 1) // size) * size for i, length, size in zip(indices, shape, block)]
        return array[tuple(slice(start, start + size) for start, size in zip(starts, block))]

    x, first = rng.integers(100, size=(2, *shape), dtype=np.int32)
    padded = [np.pad(each, [(0, 3)] * 2, constant_values=-(2**31)) for each in (x, first)]
    scratch = np.zeros(block, np.int32)
    for ids in itertools.product(*map(range, grid)):
        views = [part(array, index_map(*ids)) for array, index_map in zip(padded, maps)]
        step(ids, *views, scratch, lambda condition: lambda f: condition and f())
    specs = [pl.BlockSpec(block, index_map) for index_map in maps]
    (found,) = call(
        lambda x, _, o, s: step([pl.program_id(n) for n in range(3)], x, o, s, pl.when),
        [first], x, first, grid=grid, in_specs=specs, out_specs=specs[1:], input_output_aliases={1: 0},
        scratch_shapes=[tpu.SMEM(block, np.int32)],
    )  # fmt: skip
    assert_array_equal(found, padded[1][: shape[0], : shape[1]])


def test_elements_that_overhang_stay_where_they_are():
    def window(start):
        spec = pl.BlockSpec((pl.Element(4),), lambda: start)
        return call(copy, X.shape, X, in_specs=[spec], out_specs=spec)

    for start in (3, 9):
        expected = np.where((X >= start) & (X < start + 4), X, np.nan)
        assert_array_equal(window(start), expected)
        assert_array_equal(jiffy.jit(window)(start), expected)


@pytest.mark.parametrize("start", [-2, 1, 4, 9])
def test_a_masked_slice_may_overhang(start):
    x, places = normal(3, 6), start + np.arange(8)
    mask = (places >= 0) & (places < 6) & (places != 5)

    def swapped(start, row):
        ref = jiffy.new_ref(x)
        return pl.swap(ref.at[1:], (row, pl.ds(start, 8)), X[:8], mask=mask), ref[...]

    before, after = X[:8].copy(), x.copy()
    before[mask], after[2, places[mask]] = x[2, places[mask]], X[:8][mask]
    with jiffy.numpy_rank_promotion("raise"), jiffy.numpy_dtype_promotion("strict"):
        results = swapped(start, 1), jiffy.jit(swapped)(start, np.int8(-1))
    for found in results:
        assert_array_equal(found[0], before)
        assert_array_equal(found[1], after)


def test_masked_index_arrays_may_repeat_or_stray():
    ref, index, mask = jiffy.new_ref(X[:4]), jnp.array([1, 1, 9, -1, 1]), np.array([1, 0, 0, 0, 1], bool)
    assert_array_equal(pl.load(ref, index, mask=mask, other=-1), [1, -1, -1, -1, 1])
    triton.atomic_add(ref, index, X[5:], mask=mask)
    assert_array_equal(ref[...], [0, 15, 2, 3])
    pl.store(ref, index, X[5:], mask=mask & (X[:5] < 2))
    assert_array_equal(ref[...], [0, 5, 2, 3])
    assert triton.atomic_cas(ref.at[1], 5.0, 7.0) == 5 and triton.atomic_cas(ref.at[1], 5.0, 8.0) == 7 == ref[1]


def test_vmap():
    x, y, product = normal(20, 3, 32), normal(2, 32, 20), partial(OURS.product, in_scratch=True)
    found = jiffy.vmap(jiffy.vmap(product, (1, None)), (None, 0))(x, y)
    close(found, np.einsum("iak,bkj->baij", x, y))
    assert jiffy.vmap(OURS.softmax)(np.ones((0, 9, 4), np.float32)).shape == (0, 9, 4)
    orders = np.int32([[1, 2, 0], [2, 2, 1]])
    close(jiffy.vmap(OURS.leading_sum, (None, 0, None))(y[0], orders, 2), y[0][orders[:, :2]].sum(1))
    close(jiffy.vmap(OURS.leading_sum)(y, orders, np.int32([3, 0])), [y[0, :3].sum(0), np.zeros(20)])


def test_forward_derivatives():
    x, y, product = normal(20, 32), normal(32, 20), partial(OURS.product, in_scratch=True)
    close(jiffy.jvp(product, (x, y), (y.T, x.T))[1], y.T @ y + x @ x.T)
    value, linear = jiffy.linearize(partial(product, x), y)
    close([value, linear(x.T)], [x @ y, x @ x.T])
    small = normal(3, 4)
    close(jiffy.jacfwd(partial(OURS.softmax, rows=2))(small), jiffy.jacfwd(jiffy.nn.softmax)(small))


def test_layer_norm_with_a_custom_vjp_in_a_scan():
    def loss(norm, x, scales):
        return (lax.scan(lambda x, scale: (jnp.tanh(norm(x, scale)), None), x, scales)[0] ** 3).sum()

    def plain(x, scale):
        return (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5) * scale

    args = normal(21, 12), normal(3, 12)
    found, expected = (jiffy.jit(jiffy.grad(partial(loss, f), (0, 1)))(*args) for f in (OURS.layer_norm, plain))
    close(found[0], expected[0])
    close(found[1], expected[1])


def test_kernels_may_close_over_arrays_and_share_jitted_helpers():
    place = jiffy.jit(lambda: pl.program_id(0) + 10 * pl.num_programs(0))

    def numbered(offset, steps):
        spec = pl.BlockSpec((None,), lambda i: i)
        return call(lambda o_ref: o_ref.set(place() * offset), (steps,), grid=steps, out_specs=spec)

    assert_array_equal(numbered(1.0, 2), [20, 21])
    assert_array_equal(jiffy.jvp(partial(numbered, steps=3), (2.0,), (1.0,)), [[60, 62, 64], [30, 31, 32]])


def test_interpreters_that_run_a_launch_step_by_step():
    x = normal(5, 3)
    with jiffy.disable_jit():
        close(OURS.softmax(x, 2), softmax(x))
    error, found = checkify.checkify(partial(OURS.softmax, rows=2))(x)
    assert error.get() is None
    close(found, softmax(x))


def test_prints_come_in_the_order_of_the_grid(capsys):
    def kernel(o_ref):
        pl.debug_print("{}:{}", pl.program_id(0), pl.program_id(1))
        pl.when(pl.program_id(0) + pl.program_id(1) == 2)(lambda: pl.debug_print("end", 7))

    call(kernel, (2,), grid=(2, 2), out_specs=pl.BlockSpec((1,), lambda i, j: j))
    assert capsys.readouterr().out == "0:0\n0:1\n1:0\n1:1\nend 7\n"


def test_debug_checks_run_only_when_enabled():
    launch = pl.pallas_call(lambda x, o: pl.debug_check(x[0] > 0, "not {positive}"), X)
    launch(X)
    with pl.enable_debug_checks(), pytest.raises(Exception, match="not {positive}"):
        launch(X)


def test_small_helpers():
    assert (pl.cdiv(7, 2), pl.cdiv(jnp.int32(8), 2), pl.align_to(9, 4), pl.next_power_of_2(5)) == (4, 4, 12, 8)
    assert pl.strides_from_shape((2, 3, 4)) == (12, 4, 1) and pl.empty_like({"x": X})["x"].shape == X.shape
    assert pl.dot(*[jnp.full((2, 2), 100, jnp.int8)] * 2)[0, 0] == 20_000
    assert pl.loop(5, 0, step=-2, init_carry=0)(lambda i, digits: 10 * digits + i) == 531
    assert_array_equal(pl.run_state(lambda refs: tpu.sync_copy(*refs, add=True))((X, X))[1], 2 * X)


def test_estimated_costs():
    cost = pl.estimate_cost(lambda x, y: jnp.exp(x @ y), normal(4, 5), jiffy.ShapeDtypeStruct((5, 6), np.float32))
    assert cost == pl.CostEstimate(flops=2 * 4 * 5 * 6 + 24, transcendentals=24, bytes_accessed=4 * (20 + 30 + 24))


def spec_of(*args):
    return {"in_specs": [pl.BlockSpec(*args)], "grid": 2}


MISTAKES = {
    "has shape .10,., but its block_shape": lambda: call(copy, (10,), X, **spec_of((2, 2))),
    "must give 1 integers": lambda: call(copy, (2,), X, **spec_of((2,), lambda i: i / 2)),
    "may hold integers": lambda: call(copy, (2,), X, **spec_of((2.0,))),
    "in_specs must have the structure": lambda: call(copy, (10,), X, X, **spec_of()),
    "a grid is made of integers": lambda: call(copy, (10,), X, grid=-1),
    "return None": lambda: call(lambda x, o: x[...], (10,), X),
    "types must be equal": lambda: call(copy, (9,), X, input_output_aliases={0: 0}),
    "there are 1 inputs": lambda: call(copy, (10,), X, input_output_aliases={1: 0}),
    "not both": lambda: call(copy, (10,), X, grid=2, grid_spec=pl.GridSpec(2)),
    "for each of the grid's 0 axes": lambda: call(copy, (10,), X, compiler_params=tpu.CompilerParams(["parallel"])),
    "only inside a kernel": lambda: pl.program_id(0),
    "the grid has 1 axes": lambda: call(lambda o: pl.num_programs(1), (1,), grid=2),
    "closes over a Ref": lambda: call(partial(copy, jiffy.new_ref(X)), (10,)),
    "jax.custom_vjp": lambda: jiffy.grad(lambda x: call(copy, (10,), x).sum())(X),
    "does not support jax.experimental.pallas.tpu.make_async_copy": lambda: tpu.make_async_copy(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named_at_the_users_line(message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=rf"^\w+\.py:\d+: .*{message}"):
        MISTAKES[message]()


@pytest.mark.parametrize("module", ["pl", "tpu", "triton"])
def test_every_name_can_be_imported(module):
    ours, theirs = getattr(OURS, module), getattr(THEIRS, module)
    submodules = {"mosaic_gpu", "ops", "fuser", "tpu_sc"}
    assert [name for name in dir(theirs) if name[0] != "_" and name not in submodules and not hasattr(ours, name)] == []
    assert not hasattr(ours, "misspelt") and not any(is_refusal(getattr(ours, name)) for name in ours.__all__)


@pytest.mark.parametrize("path", ["mosaic_gpu", "ops.tpu.splash_attention", "ops.gpu.attention"])
def test_modules_for_hardware_can_be_imported(path):
    with pytest.raises(NotImplementedError, match=f"jax.experimental.pallas.{path}.kernel"):
        importlib.import_module(f"jiffy.experimental.pallas.{path}").kernel()


def in_a_child(**settings):
    script = Path(__file__).with_name("pallas_kernels.py")
    done = subprocess.run([sys.executable, script], env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_bits_do_not_depend_on_the_threads():
    assert in_a_child(JIFFY_NUM_THREADS="1") == in_a_child(JIFFY_NUM_THREADS="3")


def test_on_xla():
    assert in_a_child(JAX_PLATFORMS="xla")[0] == "xla"


@pytest.mark.skipif(sys.platform != "linux", reason="the simulator is tested on Linux")
def test_on_the_simulated_gpu():
    assert in_a_child(JAX_PLATFORMS="cuda", PYTHONPATH=os.environ["PYTHONPATH_WITH_SIMULATOR"])[0] == "gpu"


def test_the_example_in_the_docs(capsys):
    page = (Path(__file__).parents[3] / "docs" / "pallas.md").read_text(encoding="utf-8")
    source, shown = re.findall(r"^```\w+\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    exec(source, {})
    assert capsys.readouterr().out == shown
