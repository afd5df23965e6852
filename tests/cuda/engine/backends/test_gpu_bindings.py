"""The stand-ins against NVIDIA's own bindings, where those are installed. Neither needs a card for this."""

import enum
import inspect

import numpy as np
import pytest
from library_checks import stand_in

import jiffy.numpy as jnp
from jiffy._engine.backends.cuda.libraries import cublaslt, cudnn
from jiffy._engine.backends.cuda.libraries.jobs import Attend, Convolve

HELPERS = {"factor_lu", "factor_qr"}


def parameters(function):
    return list(inspect.signature(function).parameters)


def own(module, kind):
    found = {name: x for name, x in vars(module).items() if kind(x) and x.__module__ == module.__name__}
    return {name: x for name, x in found.items() if name[0] != "_" and name not in HELPERS}


@pytest.mark.parametrize("name", ["cublasLt", "cublas", "cusolverDn"])
def test_nvmaths_signatures(name):
    real, ours = pytest.importorskip(f"nvmath.bindings.{name}"), stand_in(name.lower().removesuffix("dn"))
    functions = {name: f for name, f in own(ours, inspect.isfunction).items() if parameters(f)[:1] != ["dtype"]}
    functions |= getattr(ours, "TYPED", {})
    assert len(functions) >= 13
    assert {name: parameters(f) for name, f in functions.items()} == {
        n: parameters(getattr(real, n)) for n in functions
    }


def test_nvmaths_numbers():
    real, ours = pytest.importorskip("nvmath.bindings.cublasLt"), stand_in("cublaslt")
    for name, members in own(ours, lambda x: isinstance(x, enum.EnumType)).items():
        assert {x.name: x.value for x in members} == {x.name: getattr(real, name)[x.name] for x in members}
    for kind in ("matmul_desc", "matrix_layout", "matmul_preference"):
        sizes = [getattr(module, f"get_{kind}_attribute_dtype") for module in (real, ours)]
        for attribute in getattr(ours, kind.title().replace("_", "") + "Attribute"):
            assert len({np.dtype(size(attribute)) for size in sizes}) == 1
    choice = real.MatmulHeuristicResult(1)
    assert choice.ptr and choice.workspace_size == 0 and issubclass(real.cuBLASLtError, Exception)
    assert issubclass(pytest.importorskip("nvmath.bindings.cusolver").cuSOLVERError, Exception)
    types = pytest.importorskip("nvmath").CudaDataType
    names = "R_32F R_64F R_16F R_8I C_32F C_64F R_32I R_16BF R_8F_E4M3 R_8F_E5M2".split()
    assert [types[f"CUDA_{name}"] for name in names] == list(cublaslt.DATA_TYPES.values())
    blas = pytest.importorskip("nvmath.bindings.cublas")
    assert [blas.ComputeType[f"COMPUTE_{name}"] for name in ("32F", "64F", "32I", "32F_FAST_TF32")] == [68, 70, 72, 77]
    assert [blas.SideMode.RIGHT, blas.FillMode.UPPER, blas.DiagType.UNIT, blas.Operation.T, blas.Operation.C] == [
        1,
        1,
        1,
        1,
        2,
    ]


def test_cudnns_names():
    real, ours = pytest.importorskip("cudnn"), stand_in("cudnn")
    for name, members in own(ours, lambda x: isinstance(x, enum.EnumType)).items():
        assert set(members.__members__) <= set(getattr(real, name).__members__)
    for name, function in own(ours, inspect.isfunction).items():
        assert parameters(function) == parameters(getattr(real, name))
    for name, method in vars(ours.pygraph).items():
        if name.startswith(("conv", "sdpa")):  # These hand their keywords on to compiled code.
            described = getattr(real._pybind_module.backend_graph, name).__doc__
            assert [each for each in parameters(method)[1:] if f"{each}: " not in described] == []
        elif name[0] != "_" or name == "__init__":
            assert parameters(method) == parameters(getattr(real.pygraph, name))[: len(parameters(method))]


BFLOAT16, HEADS = np.dtype(jnp.bfloat16), ((2, 128, 4, 64), (2, 256, 2, 64))
JOBS = [
    *(Convolve(((2, 9, 8), (16, 3, 4), (2, 4, 16)), n, BFLOAT16, (2,), (2,), (1,), False) for n in range(3)),
    *(Convolve(((2, 9, 9, 3), (8, 3, 3, 3), (2, 9, 9, 8)), n, np.dtype("f"), *[(1, 1)] * 3, False) for n in range(3)),
    *(Attend(*HEADS, BFLOAT16, 0.1, 7, 0, None, False, is_backward) for is_backward in (False, True)),
    *(Attend(*HEADS, BFLOAT16, 0.1, None, 0, (1, 4, 128, 256), True, is_backward) for is_backward in (False, True)),
]


@pytest.mark.parametrize("job", JOBS)
def test_cudnns_front_end_finds_the_graphs_valid(job):
    real = pytest.importorskip("cudnn")
    try:
        real.backend_version()
    except RuntimeError:
        pytest.skip("the front end is installed without cuDNN")
    described = cudnn.Description(real, job, sm_version=90, handle=real.Handle(0, 0, 0))
    described.graph._lower_to_cpp().validate()  # The public way to these checks first looks for a card.
    assert not any(tensor.is_virtual for tensor in described.tensors)
