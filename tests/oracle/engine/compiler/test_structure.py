"""What each optimisation does to a program's kernels, copies, memory and compiles. No test here reads a clock."""

from unittest import mock

import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cpu.codegen.cpu_lowering import CpuLowering
from jiffy._engine.backends.cpu.codegen.program_module import ProgramModule
from jiffy._engine.backends.cpu.codegen.program_writer import ProgramWriter
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.compiler.driver import make_schedule
from jiffy._engine.compiler.loops.schedule import Call, Copy, Kernel, Loop, Twin, all_steps
from jiffy._engine.kernel.index import interning

AVX2, AVX512 = CpuTarget(32, 16), CpuTarget(64, 32)


def f32(*shape):
    return jiffy.ShapeDtypeStruct(shape, np.float32)


def i32(*shape):
    return jiffy.ShapeDtypeStruct(shape, np.int32)


class Built:
    def __init__(self, function, *args, target=AVX2, donated=()):
        with interning():
            schedule = make_schedule(jiffy.make_jaxpr(function)(*args), CpuLowering(target), donated)
            writer = ProgramWriter(module := ProgramModule(schedule, target))
            writer.define()
            self.text = module.text()
        self.text_of = lambda plan: module.text_of([module.launches[plan.kernel].function.name]).partition("define")[2]
        self.steps, self.plans = list(all_steps(schedule.steps)), list(module.plans.values())
        self.temporary_bytes, self.functions = schedule.arena_bytes, self.text.count("define void @kernel")
        self.kernels = [step for step in self.steps if isinstance(step, Kernel) and not step.is_scalar]
        self.calls = [step.primitive.name for step in self.steps if type(step) is Call]
        self.schedule, self.private_bytes, self.task_shares = (
            schedule,
            writer.private_bytes,
            list(writer.task_shares.values()),
        )
        self.most_shares = max([*self.task_shares, *(plan.shares for plan in self.plans)], default=1)
        self.in_loops = [inner for step in self.steps if type(step) is Loop for inner in all_steps(step.body)]
        self.bytes_copied_per_step = sum(s.source.nbytes for s in self.in_loops if type(s) is Copy and not s.swap)


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


ONE_KERNEL = {
    "a chain": lambda x: jnp.where(x > 0, x, 1.67 * jnp.exp(x) - 1.67) * 1.05,
    "several outputs": lambda x: (lambda y: (y + 1, y * y))(jnp.tanh(x)),
    "siblings": lambda x: (jnp.sin(x), jnp.cos(x)),
    "a reduction with its producer": lambda x: jnp.exp(x).sum(1),
    "sibling reductions": lambda x: (x.sum(1), x.max(1)),
    "softmax": jiffy.nn.softmax,
    "layer norm": layer_norm,
    "views": lambda x: x.T[::-1, 1:].reshape(-1) + 1,
    "random numbers": lambda x: x + jiffy.random.normal(jiffy.random.key(0), x.shape),
    "special functions": lambda x: jiffy.scipy.special.gammaln(jiffy.scipy.special.erf(x) + 2),
}


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize("function", ONE_KERNEL.values(), ids=ONE_KERNEL)
def test_fuses_into_one_vectorised_threaded_kernel(function, target):
    built = Built(function, f32(512, 1024), target=target)
    assert (len(built.kernels), built.calls) == (1, [])
    assert built.temporary_bytes <= 4096
    assert max(built.plans[0].widths.values()) * 4 >= target.vector_bytes and built.plans[0].shares > 1


def test_a_column_reduction_stores_only_partial_sums():
    built = Built(lambda x: (x * x).sum(0), f32(512, 1024))
    assert len(built.kernels) == 2 and built.temporary_bytes <= 4 * 512 * 1024 / 16


def test_small_work_stays_on_one_thread():
    assert "jiffy_parallel" not in Built(jnp.tanh, f32(100)).text


def test_a_costly_value_is_stored_and_a_cheap_one_recomputed():
    def outer(make):
        return Built(lambda x: (lambda y: y[:, None] + y[::-1])(make(x)).sum(), f32(2000))

    assert outer(jnp.exp).text.count("call fastcc") <= 1 and outer(jnp.exp).temporary_bytes >= 8000
    assert Built(lambda x: (lambda y: y[1:] - y[:-1])(x + 1), f32(100_000)).temporary_bytes == 0


def test_a_gather_fuses_into_its_scatter():
    built = Built(lambda x, i, j: jnp.zeros_like(x).at[i].add(2 * x[j]), f32(100, 64), i32(50_000), i32(50_000))
    assert built.temporary_bytes < 50_000 * 64


def test_temporaries_share_memory():
    def layers(x, w):
        for _ in range(20):
            x = jnp.tanh(x @ w)
        return x

    assert Built(layers, f32(256, 256), f32(256, 256)).temporary_bytes <= 2 * 4 * 256 * 256


def test_repeated_layers_are_tiled_once_and_compiled_once():
    def layers(x, weights):
        for w in weights:
            x = jnp.tanh(x @ w)
        return x

    built = Built(layers, f32(64, 128), [f32(128, 128)] * 10)
    assert (len(built.kernels), built.functions, sum(type(k) is Twin for k in built.kernels)) == (20, 2, 9)


def test_a_long_unrolled_chain_is_a_few_functions():
    def chain(x):
        for _ in range(1000):
            x = x * x + 0.1
        return x

    assert Built(chain, f32(10_000)).functions <= 3


@pytest.mark.parametrize("product", [lambda a, b: a @ b.T, lambda a, b: a.T @ b, lambda a, b: a @ b])
def test_products_are_threaded_multiply_add_tiles_with_no_library_call(product):
    built = Built(product, f32(512, 512), f32(512, 512))
    assert built.calls == [] and built.plans[-1].shares > 1 and built.text.count("@llvm.fma.v16f32(") > 6


def test_few_rows_keep_the_large_operand_as_the_vector_one():
    assert max(Built(jnp.dot, f32(32, 1024), f32(1024, 1024), target=AVX512).plans[0].widths.values()) == 64


def test_convolutions_and_their_gradients_make_no_patch_matrix():
    def loss(x, kernel):
        return jnp.sum(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout) ** 2)

    layout = "NHWC", "HWIO", "NHWC"
    built = Built(jiffy.grad(loss, (0, 1)), f32(8, 32, 32, 16), f32(3, 3, 16, 16))
    assert set(built.calls) == {"unpadded_convolution"}  # In the branch for weights that are not finite.
    assert built.temporary_bytes < 9 * 8 * 32 * 32 * 16 * 4


def test_a_loop_on_small_arrays_is_scalar_code_with_its_solves_inline():
    def filter_step(p, _):
        return p @ p.T + jnp.linalg.solve(p + jnp.eye(3), p), None

    built = Built(lambda p: lax.scan(filter_step, p, length=100)[0], f32(3, 3))
    assert built.calls == [] and built.temporary_bytes == 0
    assert all(step.is_scalar for step in built.in_loops if isinstance(step, Kernel))


def test_invariants_leave_the_loop():
    built = Built(lambda x, w: lax.fori_loop(0, 50, lambda _, x: x + jnp.exp(w @ w).sum(0), x), f32(64), f32(64, 64))
    assert sum(step in built.kernels for step in built.in_loops) == 1


def test_a_large_carry_is_never_copied():
    stencil = Built(lambda u: lax.fori_loop(0, 50, lambda _, u: jnp.roll(u, 1) + u, u), f32(100_000))
    slots = Built(lambda x: lax.fori_loop(1, 100_000, lambda i, x: x.at[i].set(jnp.sin(x[i - 1])), x), f32(100_000))
    assert stencil.bytes_copied_per_step < 100 and slots.bytes_copied_per_step < 100


READS = {
    "neighbours": lambda x, y, i: jnp.sin(y[i - 1]) * y[i - 2] + x[i],
    "a fixed slot": lambda x, y, i: jnp.sin(y[0]) * y[i - 1] + x[3],
    "index arrays": lambda x, y, i: jnp.sin(y[jnp.array([i - 1, 0])]).sum() + x[jnp.array([i, i])].prod(),
    "a window of another shape": lambda x, y, i: jnp.sin(y.reshape(-1, 4)[i // 8]).sum() * x.reshape(2, -1)[1, i // 2],
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_the_gradient_of_a_loop_that_fills_slots_does_constant_work_per_step(read):
    gradient = jiffy.grad(lambda x: lax.fori_loop(2, x.size, lambda i, y: y.at[i].set(read(x, y, i) / 8), x).sum())
    built = Built(gradient, f32(100_000))
    assert built.bytes_copied_per_step < 100
    assert all(plan.work < 1000 for plan in built.plans if plan.kernel in built.in_loops)
    x = jnp.linspace(0, 1, 128)
    compiled = jiffy.jit(gradient)(x)
    with jiffy.disable_jit():
        np.testing.assert_allclose(compiled, gradient(x), rtol=1e-5)


def test_a_mapped_loop_is_vectorised_across_the_batch():
    def newton(a):
        return lax.while_loop(lambda x: jnp.abs(x * x - a) > 1e-3, lambda x: (x + a / x) / 2, a)

    assert all(max(plan.widths.values()) >= 8 for plan in Built(jiffy.vmap(newton), f32(4096)).plans)


def test_a_repeated_call_skips_the_general_dispatch():
    step, tree = jiffy.jit(lambda p: jiffy.tree.map(jnp.sin, p)), {"a": [jnp.ones(2), jnp.ones(3)]}
    step(tree), step(tree)
    with mock.patch.object(type(step), "_call", side_effect=AssertionError):
        assert step(tree)["a"][1].shape == (3,)


def test_large_results_reuse_their_memory():
    double, x = jiffy.jit(lambda x: 2 * x), jnp.ones(123_457)
    assert len({double(x).unsafe_buffer_pointer() for _ in range(10)}) == 1


KEPT_APART = {
    "sums of the rows and of the columns": lambda x: (x.sum(0), x.sum(1)),
    "products from either side": lambda x: (x @ x[0], x[1] @ x),
    "a function of each row's product": lambda x: jnp.tanh(x @ x[0]),
    "a lookup of rows, transposed": lambda x: x[jnp.arange(200) * 7 % 200].T,
}


@pytest.mark.parametrize("function", KEPT_APART.values(), ids=KEPT_APART)
def test_work_that_is_best_vectorised_along_different_loops_is_not_merged(function):
    built = Built(function, f32(200, 200))
    assert len(built.kernels) == 2 and all(plan.widths for plan in built.plans if plan.kernel in built.kernels)


def test_a_matrix_that_a_loop_multiplies_by_vectors_is_transposed_ahead_of_it():
    built = Built(lambda w, h: lax.fori_loop(0, 50, lambda _, h: jnp.tanh(w @ h), h), f32(64, 64), f32(64))
    (product,) = [plan for plan in built.plans if plan.kernel in built.in_loops and plan.nests[0].folds]
    assert len(product.nests) == 2 and product.nests[0] not in product.widths


def test_a_running_total_stays_in_a_register_and_its_terms_are_made_as_vectors():
    built = Built(lambda x: jnp.cumsum(jnp.exp(x), 1), f32(3, 350))
    serial = [plan for plan in built.plans if plan.nests[0].ordered and plan.nests[0].stores[0].value.dtype == "f4"]
    assert serial and all("phi float" in built.text_of(plan) and len(plan.nests[0].exprs) < 10 for plan in serial)


@pytest.mark.parametrize("term", [lambda x: (x - x[0]) ** 2, lambda x: x[:, :2], lambda x: x * x[:, :1]])
def test_a_sum_of_everything_in_short_rows_is_vectorised(term):
    (plan,) = [plan for plan in Built(lambda x: term(x).sum(), f32(1000, 3)).plans if plan.nests[0].folds]
    assert list(plan.widths.values()) == [8]
