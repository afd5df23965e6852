"""Convolutions and attention, with their gradients, through cuDNN."""

import random
from functools import partial

import numpy as np
import pytest
from library_checks import CPU, assert_close, calls_of, compiled_calls, jobs_of, normal, reopened, stand_in

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cuda.executable import llvm_text
from jiffy._engine.backends.cuda.lowering import convolutions

NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def with_gradients(function):
    def both(*args):
        result, backward = jiffy.vjp(function, *args)
        return result, backward(jnp.sin(jnp.arange(result.size, dtype="float32")).reshape(result.shape).astype(result))

    return both


def conv(strides, padding, numbers=NHWC, **options):
    return partial(
        lax.conv_general_dilated, window_strides=strides, padding=padding, dimension_numbers=numbers, **options
    )


TRANSPOSED = conv((1, 1), ((2, 1), (0, 3)), lhs_dilation=(2, 3), feature_group_count=2)
CONVOLUTIONS = {
    "plain": (conv((1, 1), "SAME"), (4, 9, 9, 8), (3, 3, 8, 16), [2, 2, 1]),
    "strided": (conv((2, 2), "SAME"), (4, 12, 11, 8), (3, 3, 8, 16), [2, 0, 1]),
    "a stride that skips": (conv((2, 2), "SAME"), (8, 12, 12, 16), (1, 1, 16, 16), [2, 0, 1]),
    "in groups": (conv((1, 2), "VALID", NCHW, feature_group_count=2), (4, 8, 12, 12), (16, 4, 3, 3), [2, 0, 1]),
    "transposed": (TRANSPOSED, (4, 6, 5, 8), (3, 4, 4, 12), [0, 2, 1]),
    "one axis": (conv((2,), ((-1, 9),), ("NWC", "WIO", "NWC"), rhs_dilation=(2,)), (8, 50, 8), (4, 8, 16), [2, 0, 1]),
    "three axes": (conv((1, 2, 1), "SAME", None), (2, 4, 6, 6, 6), (8, 4, 2, 3, 3), [2, 0, 1]),
}


@pytest.mark.parametrize("function, image, filters, unknowns", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_convolutions_and_their_gradients(function, image, filters, unknowns):
    jobs = jobs_of(with_gradients(function), normal(*image), normal(*filters), tolerance=3e-6, runs=3)
    assert sorted(job.unknown for job in jobs) == sorted(unknowns) and jobs[0].unknown == unknowns[0]


@pytest.mark.parametrize("dtype, tolerance", [("bfloat16", 2**-7), ("float16", 2**-10), ("float64", 1e-14)])
def test_convolutions_keep_their_types(dtype, tolerance):
    args = (normal(*shape, dtype=jnp.dtype(dtype)) for shape in CONVOLUTIONS["strided"][1:3])
    with jiffy.enable_x64(dtype == "float64"):
        jobs = jobs_of(with_gradients(conv((2, 2), "SAME")), *args, tolerance=tolerance)
    assert [job.dtype.name for job in jobs] == [dtype] * 3


def test_convolutions_use_tf32_when_asked():
    args = (normal(*shape) for shape in CONVOLUTIONS["plain"][1:3])
    jobs = jobs_of(with_gradients(conv((1, 1), "SAME", precision="tensorfloat32")), *args, tolerance=2e-3)
    assert [job.tf32 for job in jobs] == [True] * 3


def random_convolution(seed):
    draw = random.Random(seed)
    rank, groups = draw.choice([1, 2]), draw.choice([1, 1, 2])
    kind = draw.choice(["feature_group_count", "batch_group_count"])
    strides, holes, gaps = ([draw.choice([1, 1, 2, 3]) for _ in range(rank)] for _ in range(3))
    strides, holes = draw.choice([(strides, [1] * rank), ([1] * rank, holes)])
    specs = [tuple(draw.sample(range(rank + 2), rank + 2)) for _ in range(3)]
    sizes = (
        [3, 2, *(draw.randint(7, 9) for _ in range(rank))],
        [2 * groups, 2, *(draw.randint(1, 3) for _ in range(rank))],
    )
    sizes[0][kind == "feature_group_count"] *= groups
    padding = [(draw.randint(-1, 4), draw.randint(1, 4)) for _ in range(rank)]
    function = conv(strides, padding, lax.ConvDimensionNumbers(*specs), lhs_dilation=holes, rhs_dilation=gaps)
    args = [normal(*np.array(shape)[np.argsort(spec)].tolist()) for shape, spec in zip(sizes, specs)]
    return partial(function, **{kind: groups}), args


@pytest.mark.parametrize("seed", range(8))
def test_any_geometry_with_an_infinite_weight(seed, monkeypatch):
    """It has no effect where it falls on padding."""
    monkeypatch.setattr(convolutions, "SMALL_PRODUCT", 0)
    function, (x, kernel) = random_convolution(seed)
    kernel.flat[0] = np.inf
    with jiffy.disable_jit(), jiffy.default_device(CPU):
        wanted = with_gradients(function)(x, kernel)
    assert_close(jiffy.jit(with_gradients(function))(x, kernel), wanted, 3e-6)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("groups", [1, 16])
def test_padding_needs_no_visit_to_the_host(groups, dtype):
    x, kernel = normal(4, 9, 9, 16, dtype=dtype), normal(3, 3, 16 // groups, 16, dtype=dtype)
    kernel[0, 0, 0, 0] = np.inf
    jobs = jobs_of(conv((1, 1), "SAME", feature_group_count=groups), x, kernel, tolerance=2**-7)
    assert len(jobs) == (groups == 1)


def test_a_sum_that_is_not_nan_is_not_made_again():
    text = llvm_text(jiffy.make_jaxpr(conv((1, 1), "SAME"))(normal(4, 9, 9, 8), normal(3, 3, 8, 16)))
    mending = text.split("define ptx_kernel")[-1]
    before_the_loops = mending[: mending.index(" phi ")]
    assert before_the_loops.count("load float") == 1 and "br i1" in before_the_loops.split("load float")[1]


def test_without_cudnn_the_windows_go_to_cublas():
    with reopened(is_installed=False):
        calls = calls_of(conv((1, 1), "VALID"), normal(4, 9, 9, 8), normal(3, 3, 8, 16))
    assert [call.primitive.name for call in calls] == ["gemm"]


def heads(queries=96, keys=96, key_heads=4, features=16, dtype=jnp.bfloat16):
    query, pair = normal(2, queries, 4, features, dtype=dtype), normal(2, 2, keys, key_heads, features, dtype=dtype)
    return query, *pair


def attend(implementation=None, **options):
    return partial(jiffy.nn.dot_product_attention, implementation=implementation, **options)


def attention_jobs(transform, implementation, args, **options):
    """Against the formula in float32, since in bfloat16 that has errors of its own."""

    def exactly(*args):
        results = transform(attend("xla", **options))(*(x.astype("float32") for x in args))
        return jiffy.tree.map(lambda x: x.astype(args[0].dtype), results)

    return jobs_of(transform(attend(implementation, **options)), *args, reference=exactly, tolerance=2**-6)


MASK = np.random.default_rng(0).random((2, 1, 96, 96)) < 0.5
MASK[0, 0, 5] = False
FUSED = {
    "plain": (None, heads(dtype=np.float16), {}),
    "causal, with shared keys": (None, heads(100, 90, 2), {"is_causal": True, "scale": 0.1}),
    "a window": (None, heads(90, 100), {"local_window_size": (7, 2)}),
    "a causal window": (None, heads(), {"local_window_size": 5, "is_causal": True}),
    "a bias": ("cudnn", heads(), {"bias": normal(4, 1, 96, dtype=jnp.bfloat16), "is_causal": True}),
    "a mask that hides a whole row": ("cudnn", heads(key_heads=1), {"mask": MASK, "is_causal": True}),
    "lengths": ("cudnn", heads(), {"key_value_seq_lengths": np.array([0, 50]), "query_seq_lengths": np.array([90, 7])}),
    "a window past the keys": ("cudnn", heads(96, 40, dtype=np.float16), {"local_window_size": 3}),
}


@pytest.mark.parametrize("implementation, args, options", FUSED.values(), ids=FUSED)
def test_attention_and_its_gradient(implementation, args, options):
    jobs = attention_jobs(with_gradients, implementation, args, **options)
    assert [(job.library, job.is_backward) for job in jobs] == [("cuDNN", False), ("cuDNN", True)]


def test_the_residual():
    assert len(attention_jobs(lambda f: f, None, heads(key_heads=2), return_residual=True, is_causal=True)) == 1


def in_a_scan(f):
    return lambda q, k, v: lax.scan(jiffy.checkpoint(lambda q, _: (f(q, k, v), None)), q, length=2)[0]


def mapped(f):
    return lambda q, k, v: jiffy.vmap(f, (1, None, None))(jnp.stack([q, -q], 1), k, v)


@pytest.mark.parametrize(
    "transform, count",
    [
        (lambda f: with_gradients(mapped(f)), 2),
        (lambda f: mapped(with_gradients(f)), 2),
        (lambda f: with_gradients(in_a_scan(f)), 3),
        (lambda f: lambda *args: (f(*args), with_gradients(f)(*args)), 2),
    ],
)
def test_attention_stays_fused(transform, count):
    assert [job.library for job in attention_jobs(transform, None, heads(), is_causal=True)] == ["cuDNN"] * count


def loss_of(f):
    return lambda *args: (f(*args).astype("float32") ** 2).sum()


HIGHER = {
    "forward": lambda f: lambda q, k, v: jiffy.jvp(lambda k: f(q, k, v), (k,), (v,)),
    "forward over reverse": lambda f: lambda *xs: jiffy.jvp(jiffy.grad(loss_of(f), 1), xs, xs[::-1]),
    "reverse over reverse": lambda f: jiffy.grad(loss_of(jiffy.grad(loss_of(f))), 2),
    "a transposed gradient": lambda f: lambda *xs: jiffy.linear_transpose(jiffy.vjp(f, *xs)[1], xs[0])(xs),
    "in the bias": lambda f: lambda *xs: jiffy.grad(loss_of(lambda b: f(*xs, b)))(xs[0][0, :, 0, :8]),
}


@pytest.mark.parametrize("transform", HIGHER.values(), ids=HIGHER)
def test_other_derivatives_of_attention(transform):
    args = heads(8, 8, dtype=np.float16)
    calls_of(transform(attend("cudnn")), *args, reference=transform(attend("xla")), tolerance=2**-7)


def test_eager_attention_is_fused():
    args = jiffy.device_put(heads(104, 104))
    with compiled_calls() as calls:
        jiffy.grad(loss_of(attend()))(*args)
    assert [call.primitive.name for call in calls] == ["cuDNN", "cuDNN"]


def test_the_cpu_and_export_get_the_formula():
    args, fused, plain = jiffy.device_put(heads(), CPU), attend(is_causal=True), attend("xla", is_causal=True)
    assert_close(*(jiffy.jit(with_gradients(f))(*args) for f in (fused, plain)), 0)
    flops = [jiffy.jit(f).lower(*args).cost_analysis()["flops"] for f in (fused, plain)]
    assert flops[1] <= flops[0] < 1.1 * flops[1]
    assert "stablehlo.exponential" in jiffy.jit(with_gradients(fused)).lower(*args).as_text()


@pytest.mark.parametrize(
    "function, args",
    [
        (attend("xla"), heads()),
        (attend(mask=MASK), heads()),
        (attend(), heads(features=12)),
        (attend(), heads(dtype="f")),
    ],
)
def test_what_cudnn_does_not_get(function, args):
    assert "cuDNN" not in [job.library for job in jobs_of(function, *args, tolerance=2**-6)]


def test_asking_for_cudnn_is_never_ignored():
    with pytest.raises(NotImplementedError, match="float16 or bfloat16"):
        attend("cudnn")(*heads(dtype=np.float32))
    with pytest.raises(NotImplementedError, match="cuDNN cannot do this attention.*multiple of 8"):
        attend("cudnn")(*heads(features=12))
    with reopened(is_installed=False), pytest.raises(NotImplementedError, match="nvidia-cudnn-frontend cannot be"):
        attend("cudnn")(*heads(features=24))


def test_the_deterministic_flag_reaches_cudnn(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
    (ran := stand_in("common").calls).clear()
    with reopened():
        jiffy.jit(with_gradients(attend()))(*heads())
        jiffy.jit(conv((1, 1), "VALID"))(normal(4, 9, 9, 8), normal(3, 3, 8, 16)).block_until_ready()
    assert set(ran) == {"sdpa", "sdpa_backward deterministic", "conv_fprop deterministic"}
