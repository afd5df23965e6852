"""`nvmath.bindings.cublasLt`, with the tables and restrictions in the documentation of `cublasLtMatmul`."""

from enum import IntEnum
from types import SimpleNamespace

import numpy as np

from gpu_simulator.libraries.common import DATA_TYPES, array, as_tf32, launch, objects, register

architecture = 90
relu_keeps_nan = True  # The documentation does not say.
WORKSPACE_BYTES = 1024

Epilogue = IntEnum("Epilogue", {"DEFAULT": 1, "RELU": 2, "BIAS": 4, "RELU_BIAS": 6})
ReductionScheme = IntEnum("ReductionScheme", {"COMPUTE_TYPE": 2, "MASK": 7})
MatmulDescAttribute = IntEnum("MatmulDescAttribute", {"TRANSA": 3, "TRANSB": 4, "EPILOGUE": 7, "BIAS_POINTER": 8})
MatrixLayoutAttribute = IntEnum("MatrixLayoutAttribute", {"BATCH_COUNT": 5, "STRIDED_BATCH_OFFSET": 6})
MatmulPreferenceAttribute = IntEnum(
    "MatmulPreferenceAttribute",
    {"MAX_WORKSPACE_BYTES": 1, "REDUCTION_SCHEME_MASK": 3}
    | {f"MIN_ALIGNMENT_{letter}_BYTES": 5 + n for n, letter in enumerate("ABCD")},
)

# The compute type, the scale type, and the types of A, of B and of C.
_SUPPORTED = {(68, 0, 0, 0, 0), (77, 0, 0, 0, 0), (70, 1, 1, 1, 1), (72, 10, 3, 3, 10)}
_SUPPORTED |= {(68, 0, half, half, result) for half in (2, 14) for result in (half, 0)}
_SUPPORTED |= {(68, 0, *pair, result) for pair in ((28, 28), (28, 29), (29, 28)) for result in (0, 2, 14)}


class cuBLASLtError(Exception):  # noqa: N801
    pass


class MatmulHeuristicResult:
    def __init__(self, size=1):
        self.ptr, self.workspace_size, self.preference = register(self), 0, None


def create():
    return register(None)


def matmul_desc_create(compute_type, scale_type):
    return register(SimpleNamespace(types=(compute_type, scale_type), TRANSA=0, TRANSB=0, EPILOGUE=1, BIAS_POINTER=0))


def matrix_layout_create(type, rows, cols, ld):
    return register(SimpleNamespace(type=type, shape=(rows, cols), ld=ld, BATCH_COUNT=1, STRIDED_BATCH_OFFSET=0))


def matmul_preference_create():
    defaults = {name: 256 for name in MatmulPreferenceAttribute.__members__}
    return register(SimpleNamespace(**defaults | {"MAX_WORKSPACE_BYTES": 0, "REDUCTION_SCHEME_MASK": 7}))


def matmul_preference_destroy(pref):
    objects[pref] = None


def get_matmul_desc_attribute_dtype(attr):
    return {3: np.int32, 4: np.int32, 7: np.uint32, 8: np.intp}[attr]


def get_matrix_layout_attribute_dtype(attr):
    return {5: np.int32, 6: np.int64}[attr]


def get_matmul_preference_attribute_dtype(attr):
    return np.uint64 if attr == 1 else np.uint32


def _set(owner, name, dtype, address, nbytes):
    if nbytes != np.dtype(dtype).itemsize:
        raise cuBLASLtError("INVALID_VALUE")
    setattr(objects[owner], name.name, array(address, dtype).item())


def matmul_desc_set_attribute(matmul_desc, attr, buf, size_in_bytes):
    _set(matmul_desc, MatmulDescAttribute(attr), get_matmul_desc_attribute_dtype(attr), buf, size_in_bytes)


def matrix_layout_set_attribute(mat_layout, attr, buf, size_in_bytes):
    _set(mat_layout, MatrixLayoutAttribute(attr), get_matrix_layout_attribute_dtype(attr), buf, size_in_bytes)


def matmul_preference_set_attribute(pref, attr, buf, size_in_bytes):
    _set(pref, MatmulPreferenceAttribute(attr), get_matmul_preference_attribute_dtype(attr), buf, size_in_bytes)


def _alignments(preference):
    return [getattr(preference, f"MIN_ALIGNMENT_{letter}_BYTES") for letter in "ABCD"]


def _is_supported(operation, layouts, preference):
    a, b, c, d = layouts
    (m, k), (terms, n) = (x.shape[:: -1 if flag else 1] for x, flag in ((a, operation.TRANSA), (b, operation.TRANSB)))
    assert k == terms and c.shape == d.shape == (m, n) and c.type == d.type
    assert all(x.ld >= x.shape[0] and x.BATCH_COUNT == d.BATCH_COUNT for x in layouts)
    if (*operation.types, a.type, b.type, c.type) not in _SUPPORTED or d.BATCH_COUNT > 65535:
        return False
    if a.type not in (3, 28, 29):
        return True
    unit, is_integer = (4, True) if a.type == 3 else (16, False)
    lengths = [m, k, *(x.ld for x in layouts), *_alignments(preference)]
    is_laid_out = (operation.TRANSA, operation.TRANSB) == (1, 0) and all(length % unit == 0 for length in lengths)
    return is_laid_out and (operation.EPILOGUE == 1 if is_integer else architecture >= 89)


def matmul_algo_get_heuristic(
    light_handle, operation_desc, adesc, bdesc, cdesc, ddesc, preference, requested_algo_count,
    heuristic_results_array, return_algo_count,
):  # fmt: skip
    if not _is_supported(
        objects[operation_desc], [objects[x] for x in (adesc, bdesc, cdesc, ddesc)], objects[preference]
    ):
        raise cuBLASLtError("NOT_SUPPORTED")
    choice, wishes = objects[heuristic_results_array], objects[preference]
    choice.preference, choice.workspace_size = wishes, min(WORKSPACE_BYTES, wishes.MAX_WORKSPACE_BYTES)
    array(return_algo_count, np.int32)[...] = 1


def _stack(address, layout, is_transposed=False):
    shape, strides = (layout.BATCH_COUNT, *layout.shape), (layout.STRIDED_BATCH_OFFSET, 1, layout.ld)
    found = array(address, DATA_TYPES[layout.type], shape, strides)
    return found.swapaxes(1, 2) if is_transposed else found


def matmul(
    light_handle, compute_desc, alpha, a, adesc, b, bdesc, beta, c, cdesc, d, ddesc, algo, workspace,
    workspace_size_in_bytes, stream,
):  # fmt: skip
    operation, choice = SimpleNamespace(**vars(objects[compute_desc])), objects[algo]
    assert workspace % 256 == 0 and workspace_size_in_bytes >= choice.workspace_size
    assert all(address % n == 0 for address, n in zip((a, b, c, d), _alignments(choice.preference)))
    sums = DATA_TYPES[operation.types[1]]
    scale, weight = (array(address, sums).copy() for address in (alpha, beta))
    left, right = _stack(a, objects[adesc], operation.TRANSA), _stack(b, objects[bdesc], operation.TRANSB)
    added, result = _stack(c, objects[cdesc]), _stack(d, objects[ddesc])

    def work():
        x, y = (as_tf32(z) if operation.types[0] == 77 else z.astype(sums) for z in (left, right))
        total = scale * (x @ y) + (weight * added.astype(sums) if weight else 0)
        if operation.EPILOGUE & Epilogue.BIAS:
            total = total + array(operation.BIAS_POINTER, result.dtype, (result.shape[1], 1)).astype(sums)
        if operation.EPILOGUE & Epilogue.RELU:
            total = (np.maximum if relu_keeps_nan else np.fmax)(total, 0)
        result[...] = total

    name = f"matmul {left.dtype} {right.dtype} {result.dtype} {Epilogue(operation.EPILOGUE).name}"
    launch(name + " C" * bool(weight), stream, work, workspace, choice.workspace_size)
