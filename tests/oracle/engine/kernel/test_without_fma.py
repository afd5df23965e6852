"""Processors with no fused multiply-add. LLVM is given Nehalem's features, whose code any x86-64 here can run."""

import re

import numpy as np
import pytest
import test_elementary_functions as elementary
from exact_maths import exact, precision_for

import jiffy
import jiffy.numpy as jnp
from jiffy import lax
from jiffy._engine.backends.cpu.compiling import llvm_text
from jiffy._engine.backends.cpu.native import generation, host
from jiffy._engine.primitives.basic.elementwise import fma

pytestmark = pytest.mark.skipif(not host.processor().is_x86, reason="every Arm processor has it")
NEHALEM = {"64bit", "cmov", "cx8", "sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2"}


def forget_the_processor():
    host.processor.cache_clear()
    jiffy.clear_caches()


@pytest.fixture(autouse=True, scope="module")
def nehalem():
    jiffy.jit(lax.sin)(1.0)  # The runtime and the functions for huge angles are kept for the life of the process.
    features = host.llvm.get_host_cpu_features()
    features.update({name: name in NEHALEM for name in features})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host.llvm, "get_host_cpu_features", lambda: features)
        patch.setattr(host.llvm, "get_host_cpu_name", lambda: "nehalem")
        forget_the_processor()
        assert not host.processor().target.has_fma
        yield
    forget_the_processor()


def calls_the_librarys_fma(function, *args):
    return (
        re.search(rb"\0fmaf?\0", generation.generate_code(llvm_text(jiffy.make_jaxpr(function)(*args)), 2)) is not None
    )


@pytest.mark.parametrize("dtype", elementary.FLOATS)
def test_a_processor_without_fma_calls_no_library_function_for_each_product(dtype):
    def products(x):
        return x @ x, x @ x[0], (x * x).sum(), jnp.convolve(x[0], x[1, :20])

    x = np.random.default_rng(0).integers(-9, 9, (70, 70)).astype(dtype)
    with precision_for(dtype):
        assert not calls_the_librarys_fma(products, x)
        for found, expected in zip(jiffy.jit(products)(x), (x @ x, x @ x[0], (x * x).sum())):
            np.testing.assert_array_equal(found, expected)


def test_elementary_functions_call_none_either():
    """In float64 they branch aside to it, for operands near the ends of the range alone."""

    def everything(x):
        return [getattr(lax, name)(x) for name in elementary.UNARY], x**x, x % 3, x * x + 1

    assert not calls_the_librarys_fma(everything, np.ones(16, np.float32))
    with jiffy.enable_x64():
        assert "llvm.fma" not in llvm_text(jiffy.make_jaxpr(everything)(np.ones(16)))


@pytest.mark.parametrize("dtype", elementary.FLOATS)
def test_elementary_functions_are_within_four_ulps(dtype):
    for name in elementary.UNARY:
        elementary.test_functions_of_one_argument_are_within_four_ulps(name, dtype)
    for name in elementary.BINARY:
        elementary.test_functions_of_two_arguments_are_within_four_ulps(name, dtype)
    elementary.test_results_that_are_floats_come_out_exactly(dtype)
    elementary.test_bounded_functions_never_pass_one(dtype)


@pytest.mark.parametrize("dtype", elementary.FLOATS)
def test_remainders_and_the_errors_of_products_are_exact(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    y = (2.0 ** rng.uniform(limits.minexp + limits.nmant + 1, limits.maxexp - 20, 2000)).astype(dtype)
    x = y * (2.0 ** rng.uniform(0, 20, y.size)).astype(dtype)
    b = (rng.uniform(1, 2, 200) / y[:200]).astype(dtype)
    with precision_for(dtype):
        np.testing.assert_array_equal(jiffy.jit(lax.rem)(x, y), np.fmod(x, y))
        lost = jiffy.jit(lambda a, b: fma(a, b, -(a * b)))(y[:200], b)
    np.testing.assert_array_equal(lost, exact(lambda a, b, rounded: a * b - rounded, y[:200], b, y[:200] * b))


def test_a_seed_keeps_its_uniform_stream():
    def draw(key):
        return jiffy.random.uniform(key, (10_000,), minval=-0.3, maxval=1.7e3)

    np.testing.assert_array_equal(jiffy.jit(draw)(jiffy.random.key(0)), draw(jiffy.random.key(0)))


def test_sums_of_products_are_not_made_to_round_once():
    with jiffy.enable_x64():
        assert not calls_the_librarys_fma(lambda x: (x * x + 1, 2 - x * 3, x @ x[:3]), np.ones((100, 3)))
