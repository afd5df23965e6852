"""What layouts, tiles and loops over blocks do to a program's kernels, shares and memory."""

import math
import re
from functools import partial
from unittest import mock

import numpy as np
import pytest
from llvmlite import binding as llvm
from numpy.testing import assert_allclose, assert_array_equal
from test_structure import AVX2, AVX512, Built, f32, i32

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cpu.native import functions
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.compiler.loops.schedule import Kernel, Loop, nests_in

both_targets = pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])


def of(dtype, *shape):
    return jiffy.ShapeDtypeStruct(shape, dtype)


def multiplications(built):
    nests = [(nest, kernel.runs) for kernel in built.kernels for nest in nests_in(kernel.body)]
    return sum(runs * math.prod(nest.lengths) * sum(len(fold.args) == 2 for fold in nest.folds) for nest, runs in nests)


def moves_single_lanes(built):
    return bool(re.search(r"extractelement|masked\.(gather|scatter)|insertelement .*, i32 [1-9]", built.text))


def assembly(text, cpu):
    processor()
    machine = llvm.Target.from_triple("x86_64-unknown-linux-gnu").create_target_machine(cpu, opt=2)
    return machine.emit_assembly(llvm.parse_assembly(text))


x86_only = pytest.mark.skipif(not processor().is_x86, reason="assembles for x86")

MOVES = {
    "a transpose": (lambda x: x.T + 1, f32(300, 500)),
    "a complex transpose": (lambda x: x.T, of(np.complex64, 300, 500)),
    "complex arithmetic": (lambda x: x * x, of(np.complex64, 300, 500)),
    "stacking last": (lambda x: jnp.stack([x, 2 * x, -x], -1), f32(300, 500)),
    "a periodic stencil": (lambda x: jnp.roll(x, 1, 0) + jnp.roll(x, -1, 1) - 2 * x, f32(300, 500)),
    "a difference's transpose": (lambda x: jnp.pad(x, ((1, 0), (0, 0))) - jnp.pad(x, ((0, 1), (0, 0))), f32(300, 500)),
}


@both_targets
@pytest.mark.parametrize("function, x", MOVES.values(), ids=MOVES)
def test_moving_data_is_one_pass_in_whole_vectors(function, x, target):
    built = Built(function, x, target=target)
    assert (len(built.kernels), built.temporary_bytes, moves_single_lanes(built)) == (1, 0, False)


def test_work_on_a_transpose_follows_the_order_of_memory():
    built = Built(lambda v: (v.transpose(2, 3, 0, 1) ** 2).reshape(64, -1).sum(1), f32(24, 7, 64, 32))
    assert not moves_single_lanes(Built(lambda x: jnp.cumsum(jnp.exp(x.T), 1).T, f32(64, 64)))
    assert "insertelement" not in built.text


@both_targets
@pytest.mark.parametrize("columns", [14, 24, 48, 100])
def test_no_sum_is_carried_in_a_vector_that_llvm_would_take_apart(columns, target):
    built = Built(jnp.matmul, f32(1500, 2, 2, 64), f32(64, columns), target=target)
    widths = set(map(int, re.findall(r"phi <(\d+) x float>", built.text)))
    assert widths and all(4 * width <= target.vector_bytes or width.bit_count() == 1 for width in widths)


def test_a_product_does_the_cheap_work_before_and_after_it():
    built = Built(
        lambda x, w, b: jiffy.nn.relu(x @ w.astype(np.float32) + b), f32(64, 512), of(np.int8, 512, 512), f32(512)
    )
    assert (len(built.kernels), built.temporary_bytes) == (1, 0)


def test_a_complex_product_is_one_real_one_that_leaves_its_larger_operand_in_place():
    built = Built(jnp.matmul, of(np.complex64, 1000, 64), of(np.complex64, 64, 32))
    assert len(built.kernels) == 2 and built.temporary_bytes == 2 * 64 * 32 * 8


@x86_only
@pytest.mark.parametrize("cpu, target, instruction", [("znver3", AVX2, "vpmaddwd"), ("znver4", AVX512, "vpdpwssd")])
def test_narrow_integers_are_multiplied_in_pairs(cpu, target, instruction):
    built = Built(lambda x: jnp.matmul(x, x, preferred_element_type=np.int32), of(np.int8, 256, 256), target=target)
    assert instruction in assembly(built.text, cpu)


# What the instruction is documented to do.
BFLOAT_PAIRS = """
define <16 x float> @emulated(<16 x float> %total, <32 x bfloat> %a, <32 x bfloat> %b) {
  %a.bits = bitcast <32 x bfloat> %a to <16 x i32>
  %b.bits = bitcast <32 x bfloat> %b to <16 x i32>
""" + "".join(
    f"""  %a.{half}.bits = {operation} <16 x i32> %a.bits, splat (i32 {number})
  %b.{half}.bits = {operation} <16 x i32> %b.bits, splat (i32 {number})
  %a.{half} = bitcast <16 x i32> %a.{half}.bits to <16 x float>
  %b.{half} = bitcast <16 x i32> %b.{half}.bits to <16 x float>
  %{half} = fmul <16 x float> %a.{half}, %b.{half}
  %with.{half} = fadd <16 x float> {before}, %{half}
"""
    for half, operation, number, before in (("high", "and", -65536, "%total"), ("low", "shl", 16, "%with.high"))
) + "  ret <16 x float> %with.low\n}\n"  # fmt: skip


@x86_only
@pytest.mark.parametrize("m, k, n", [(40, 33, 70), (64, 4200, 32), (33, 64, 45)])
def test_bfloat16_is_multiplied_in_pairs_where_the_processor_can(m, k, n):
    def product(x, y):
        return jnp.matmul(x, y, preferred_element_type=np.float32)

    def emulated(text, *args, load=functions.Unit):
        if re.search("call .*dpbf16ps", text):
            assert "vdpbf16ps" in assembly(text, "znver4")
            text = re.sub(r"declare .*dpbf16ps.*", lambda _: BFLOAT_PAIRS, text)
            texts.append(text := text.replace("llvm.x86.avx512bf16.dpbf16ps.512", "emulated"))
        return load(text, 2)

    rng, texts = np.random.default_rng(0), []
    x, y = (jnp.asarray(rng.normal(size=shape), jnp.bfloat16) for shape in ((m, k), (k, n)))
    wide = {"vector_bytes": 64, "vector_registers": 32, "multiplies_bfloat_pairs": True}
    with mock.patch.multiple(processor().target, **wide), mock.patch.object(functions, "Unit", emulated):
        assert_allclose(jiffy.jit(product)(x, y), np.float64(x) @ np.float64(y), atol=1e-6 * k)
    assert texts


def test_a_matrix_times_its_transpose_is_little_more_than_half_the_work():
    assert multiplications(Built(lambda x: x @ x.T, f32(2000, 500))) < 0.6 * 2000 * 2000 * 500


def test_a_long_sum_keeps_a_few_partial_results():
    assert Built(jnp.matmul, f32(2048, 65536), f32(65536, 2048)).temporary_bytes <= 6 * 4 * 2048**2


def test_resizing_touches_only_its_taps():
    built = Built(lambda x: jiffy.image.resize(x, (768, 768), "linear"), f32(512, 512))
    assert multiplications(built) == 0 and sum(plan.work for plan in built.plans) < 20 * 768**2


def written_out(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8
    return jnp.einsum("bhqk,bkhd->bqhd", jiffy.nn.softmax(jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -1e9)), v)


@pytest.mark.parametrize("attend", [written_out, lambda *xs: jiffy.nn.dot_product_attention(*xs, is_causal=True)])
@pytest.mark.parametrize("transform", [lambda f: f, lambda f: jiffy.grad(lambda *xs: (f(*xs) ** 2).sum(), (0, 1, 2))])
def test_attention_needs_memory_in_proportion_to_its_length(attend, transform):
    short, long = (Built(transform(attend), *[f32(1, length, 4, 64)] * 3) for length in (2048, 8192))
    assert long.temporary_bytes + long.private_bytes <= 4.1 * (short.temporary_bytes + short.private_bytes)
    assert short.task_shares and min(short.task_shares) >= 32


def _windowed_with_bias(q, k, v):
    gaps = jnp.arange(q.shape[1])[:, None] - jnp.arange(q.shape[1])
    return jiffy.nn.dot_product_attention(q, k, v, -0.01 * abs(gaps)[None, None], local_window_size=(100, 5))


@pytest.mark.parametrize("attend", [partial(jiffy.nn.dot_product_attention, is_causal=True), _windowed_with_bias])
@pytest.mark.parametrize("heads, width", [(16, 64), (2, 256)])
def test_very_long_attention_still_needs_memory_in_proportion(attend, heads, width):
    gradient = jiffy.jit(jiffy.grad(lambda xs: (attend(*xs) ** 2).sum()))
    shapes = [[jiffy.ShapeDtypeStruct((1, length, heads, width), "float32")] * 3 for length in (20_001, 200_001)]
    short, long = (gradient.lower(xs).compile().memory_analysis().temp_size_in_bytes for xs in shapes)
    assert long <= 12 * short


NATIVE = {
    "a real transform in two dimensions": (jnp.fft.rfft2, f32(300, 500)),
    "a long transform": (jnp.fft.fft, f32(1 << 18)),
    "a transform of prime length": (jnp.fft.ifft, f32(64, 1009)),
    "sorting many rows": (jnp.argsort, f32(1000, 300)),
    "sorting one long row": (jnp.sort, f32(1_000_000)),
    "the largest few": (lambda x: lax.top_k(x, 5), f32(100, 5000)),
}


@pytest.mark.parametrize("function, x", NATIVE.values(), ids=NATIVE)
def test_transforms_and_sorts_are_kernels_that_threads_share(function, x):
    built = Built(function, x)
    assert built.calls == [] and built.most_shares >= 4
    assert all(step.tasks.can_share for step in built.steps if type(step) is Loop and step.tasks)


def test_work_before_a_transform_is_done_block_by_block():
    assert Built(lambda x, y: jnp.fft.fft(jnp.sin(x) * y), f32(512, 256), f32(512, 256)).temporary_bytes < 512 * 256


def test_narrow_weights_stay_narrow_in_a_loop():
    def generate(w, x):
        return lax.fori_loop(0, 16, lambda _, x: jnp.tanh(x @ w.astype(np.float32)), x)

    assert Built(generate, of(np.int8, 2048, 2048), f32(2048)).temporary_bytes < 2048**2


def test_the_gradient_of_a_weight_is_one_product_after_the_scan():
    def loss(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), None), xs[0], xs)[0].sum()

    built = Built(jiffy.grad(loss), f32(256, 256), f32(50, 8, 256))
    assert all(b.count != 256 * 256 for step in built.in_loops if isinstance(step, Kernel) for b in step.writes)


def escape(c):
    return lax.while_loop(lambda s: (abs(s[0]) < 2) & (s[1] < 200), lambda s: (s[0] * s[0] + c, s[1] + 1), (c, 0))[1]


@pytest.mark.parametrize("function", [escape, lambda x: lax.scan(lambda x, _: (jnp.sin(x) * 3, x), x, length=100)])
def test_a_batched_loop_runs_block_by_block_on_every_core(function):
    built = Built(jiffy.vmap(function), f32(100_000))
    assert len(built.task_shares) == 1 and built.task_shares[0] >= 32 and built.private_bytes <= 64 << 10


INNER_READS = {
    "a branch": lambda x, i: lax.cond(i % 2 == 0, lambda: x[i] ** 2, lambda: x[i - 1]),
    "an inner loop": lambda x, i: lax.fori_loop(0, 3, lambda j, total: total * x[i - j], 1.0),
    "a branch in a call": jiffy.jit(lambda x, i: lax.cond(i > 5, lambda: x[i] ** 2, lambda: 0.0) + x[i]),
}


@pytest.mark.parametrize("read", INNER_READS.values(), ids=INNER_READS)
def test_a_step_of_a_gradient_costs_what_it_reads_however_deep(read):
    built = Built(jiffy.grad(lambda x: lax.fori_loop(0, len(x), lambda i, t: t + read(x, i), 0.0)), f32(100_000))
    assert built.bytes_copied_per_step < 1000
    assert all(plan.work < 1000 for plan in built.plans if plan.kernel in built.in_loops)


def test_two_scatters_compute_their_costly_operand_once_and_in_vectors():
    def both(x, at):
        return jnp.zeros(500).at[at[0]].add(jnp.exp(x)).at[at[1]].add(-jnp.exp(x))

    built = Built(both, f32(100_000), i32(2, 100_000))
    costly = [plan for plan in built.plans if any(e.op == "call" for nest in plan.nests for e in nest.exprs)]
    assert len(costly) == 1 and max(costly[0].widths.values()) >= 8


MANY_SHARES = {
    "a product": (jnp.matmul, f32(1024, 1024), f32(1024, 1024)),
    "softmax": (jiffy.nn.softmax, f32(32, 16, 256, 256)),
    "a segment sum": (lambda x, at: jiffy.ops.segment_sum(x, at, 1000), f32(4_000_000), i32(4_000_000)),
    "a few long rows": (lambda x, y: x * y, f32(3, 1_000_000), f32(1_000_000)),
}


@both_targets
@pytest.mark.parametrize("case", MANY_SHARES.values(), ids=MANY_SHARES)
def test_a_large_job_has_work_for_64_cores(case, target):
    assert Built(*case, target=target).most_shares >= CpuTarget.enough_shares


def adam(state, gradient):
    weights, mean, variance = state
    mean, variance = 0.9 * mean + 0.1 * gradient, 0.99 * variance + 0.01 * gradient**2
    return weights - mean / (jnp.sqrt(variance) + 1e-8), mean, variance


DONATING = {
    "adam": lambda a, b, c: adam((a, b, c), jnp.sin(a)),
    "rows": lambda a, b, c: (jiffy.nn.softmax(a), b - b.mean(0), c * c),
    "results in another order": lambda a, b, c: (c + 1, a * b, b - a),
}


@pytest.mark.parametrize("function", DONATING.values(), ids=DONATING)
def test_results_take_over_donated_memory(function):
    built = Built(function, *[f32(301, 1003)] * 3, donated=(0, 1, 2))
    assert {buffer.home.kind for buffer in built.schedule.outputs} == {"input"}
    assert built.temporary_bytes < 301 * 1003 and built.most_shares > 1
    given = np.random.default_rng(0).random((3, 301, 1003), np.float32)
    arrays = list(map(jnp.array, given))
    places = {x.unsafe_buffer_pointer() for x in arrays}
    results = jiffy.jit(function, donate_argnums=(0, 1, 2))(*arrays)
    assert {x.unsafe_buffer_pointer() for x in results} == places
    assert_array_equal(results, jiffy.jit(function)(*given))


@pytest.mark.parametrize("function", [lambda x: x[::-1] + 1, lambda x: x.T * 2, lambda x: jnp.roll(x, 1, 1) - x])
def test_an_operand_that_is_read_out_of_step_is_not_overwritten(function):
    x = np.random.default_rng(0).random((300, 300), np.float32)
    assert_array_equal(jiffy.jit(function, donate_argnums=0)(jnp.array(x)), function(x))


@pytest.mark.parametrize("dtype", ["float32", "int32", "complex64"])
def test_a_large_matrix_and_its_vector_are_both_read_in_order(dtype):
    built = Built(lambda x, y: jnp.einsum("ade,ed->a", x, y), of(dtype, 768, 64, 64), of(dtype, 64, 64))
    heaviest = max(built.plans, key=lambda plan: plan.work)
    assert not re.search(r"insertelement .* i32 [1-9]", built.text_of(heaviest))
    x, y = (np.random.default_rng(0).integers(0, 3, shape).astype(dtype) for shape in ((3, 500), (3, 500, 700)))
    assert_array_equal(jiffy.jit(lambda x, y: jnp.einsum("ac,acb->ab", x, y))(x, y), np.einsum("ac,acb->ab", x, y))
