"""The graph interface of `nvidia-cudnn-frontend`, for one convolution or one attention."""

import itertools
from enum import Enum
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from gpu_simulator.libraries.common import array, as_tf32, launch

WORKSPACE_BYTES = 4096

data_type = Enum(
    "data_type",
    {"HALF": np.float16, "BFLOAT16": ml_dtypes.bfloat16, "FLOAT": np.float32, "DOUBLE": np.float64, "INT32": np.int32},
)
heur_mode = Enum("heur_mode", "A FALLBACK")
numerical_note = Enum(
    "numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION FFT NONDETERMINISTIC WINOGRAD"
)


class cudnnGraphNotSupportedError(Exception):  # noqa: N801
    pass


def create_handle():
    return SimpleNamespace(stream=None)


def set_stream(handle, stream):
    handle.stream = stream


class Tensor:
    def __init__(self, dim=None, stride=None, data_type=None, is_virtual=True):
        self.dim, self.stride, self.data_type, self.is_virtual = dim, stride, data_type, is_virtual

    def _changed(self, **fields):
        vars(self).update(fields)
        return self

    def set_output(self, value):
        return self._changed(is_virtual=not value)

    def set_dim(self, dim):
        return self._changed(dim=dim)

    def set_stride(self, stride):
        return self._changed(stride=stride)

    def set_data_type(self, dtype):
        return self._changed(data_type=dtype)


def _require(condition, what):
    if not condition:
        raise cudnnGraphNotSupportedError(f"The stand-in needs {what}.")


def _check_convolution(image, filters, sums, padding, stride, dilation):
    assert len(image.dim) - 2 == len(padding) == len(stride) == len(dilation)
    _require(len(image.dim) in (4, 5), "two or three spatial axes")
    _require(image.data_type == filters.data_type == sums.data_type, "one type")
    _require(image.stride[1] == filters.stride[1] == sums.stride[1] == 1, "the features last")
    groups, spare = divmod(image.dim[1], filters.dim[1])
    assert not spare and filters.dim[0] % groups == 0 and sums.dim[:2] == [image.dim[0], filters.dim[0]]
    for size, taps, count, pad, step, gap in zip(
        image.dim[2:], filters.dim[2:], sums.dim[2:], padding, stride, dilation
    ):
        _require(0 <= pad <= (taps - 1) * gap, "less padding than a window")
        assert count == (size + 2 * pad - (taps - 1) * gap - 1) // step + 1


def _convolve(unknown, padding, stride, dilation, *arrays):
    """Tap by tap. As in an implicit product, the padding and the holes are multiplied as zeros."""
    image, filters, sums = (np.zeros(x.shape) if n == unknown else x for n, x in enumerate(arrays))
    groups, space = image.shape[1] // filters.shape[1], "xyz"[: len(stride)]
    image = np.pad(image, [(0, 0), (0, 0), *((pad, pad) for pad in padding)])
    x, y = (z.reshape(len(z), groups, -1, *z.shape[2:]) for z in (image, sums))
    w = filters.reshape(groups, -1, *filters.shape[1:])
    for tap in itertools.product(*map(range, filters.shape[2:])):
        steps = zip(tap, dilation, stride, sums.shape[2:])
        met, weights = x[..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in steps)], w[..., *tap]
        if unknown == 0:
            x += (0 * weights).sum(1).reshape(*x.shape[1:3], *(1,) * len(space))
            met += np.einsum(f"ngk{space},gkc->ngc{space}", y, weights)
        elif unknown == 1:
            weights += np.einsum(f"ngc{space},ngk{space}->gkc", met, y)
        else:
            y += np.einsum(f"ngc{space},gkc->ngk{space}", met, weights)
    inside = [slice(pad, size - pad) for pad, size in zip(padding, image.shape[2:])]
    return [(x.reshape(image.shape)[..., *inside], w.reshape(filters.shape), y.reshape(sums.shape))[unknown]]


def _check_attention(tensors, options):
    q, k, v = tensors[:3]
    assert k.dim == v.dim and q.dim[1] % k.dim[1] == 0
    assert options.use_padding_mask == (options.seq_len_q is not None) == (options.seq_len_kv is not None)
    _require(q.data_type in (data_type.HALF, data_type.BFLOAT16), "a 16-bit float")
    _require(q.dim[3] % 8 == 0 and q.dim[3] <= 256, "heads of a multiple of 8 features, and at most 256")
    _require(all(x.stride[3] == 1 for x in tensors), "the features last")
    if options.left is not None:
        assert options.left > 0
        _require(q.dim[2] <= k.dim[2], "a key for each query in a sliding window")
    assert options.right is None or options.right >= 0
    if options.bias is not None:
        assert options.bias.dim[2:] == [q.dim[2], k.dim[2]]


def _scores(q, k, options, read):
    """Hidden ones are minus infinity, so a query that sees no key gives NaN."""
    scores = options.scale * q @ k.repeat(q.shape[1] // k.shape[1], 1).swapaxes(2, 3)
    scores += 0 if options.bias is None else read(options.bias)
    row, column = np.indices(scores.shape[2:])
    is_seen = (True if options.left is None else column + options.left > row) & (
        True if options.right is None else column <= row + options.right
    )
    if options.use_padding_mask:
        is_seen = is_seen & (row < read(options.seq_len_q)) & (column < read(options.seq_len_kv))
    return np.where(is_seen, scores, -np.inf)


def _attend(options, read, q, k, v):
    scores = _scores(q, k, options, read)
    top = scores.max(3, keepdims=True)
    statistics = top + np.log(np.exp(scores - top).sum(3, keepdims=True))
    return np.exp(scores - statistics) @ v.repeat(q.shape[1] // v.shape[1], 1), statistics


def _attend_backward(options, read, q, k, v, o, do, statistics):
    """From the result and the statistics that it is given, as the fused kernel does. Unseen keys are not written."""
    group, weights = q.shape[1] // k.shape[1], np.exp(_scores(q, k, options, read) - statistics)
    slopes = options.scale * weights * (do @ v.repeat(group, 1).swapaxes(2, 3) - (do * o).sum(3, keepdims=True))
    shared = [
        (a.swapaxes(2, 3) @ b).reshape(len(k), -1, group, *k.shape[2:]).sum(2) for a, b in ((slopes, q), (weights, do))
    ]
    if options.use_padding_mask:
        shared = [np.where(np.arange(k.shape[2])[:, None] < read(options.seq_len_kv), x, np.nan) for x in shared]
    return slopes @ k.repeat(group, 1), *shared


class pygraph:  # noqa: N801
    """The steps from `validate` to `build_plans` must come in order."""

    def __init__(self, name="", io_data_type=None, intermediate_data_type=None, compute_data_type=None, handle=None):
        assert intermediate_data_type == compute_data_type
        assert compute_data_type == (data_type.DOUBLE if io_data_type == data_type.DOUBLE else data_type.FLOAT)
        self._stage, self._barred, self._handle = 0, set(), handle

    def tensor(self, dim, stride=None, data_type=None):
        return Tensor(dim, stride, data_type, is_virtual=False)

    def _convolution(self, name, unknown, given, *geometry):
        self._name, self._results = name, [Tensor()]
        self._arrays = *given[:unknown], *self._results, *given[unknown:]
        self._check = partial(_check_convolution, *self._arrays, *geometry)
        self._compute = lambda read, *arrays: _convolve(unknown, *geometry, *arrays)
        return self._results[0]

    def conv_fprop(self, image, weight, padding, stride, dilation):
        return self._convolution("conv_fprop", 2, (image, weight), padding, stride, dilation)

    def conv_dgrad(self, loss, filter, padding, stride, dilation):
        return self._convolution("conv_dgrad", 0, (filter, loss), padding, stride, dilation)

    def conv_wgrad(self, image, loss, padding, stride, dilation):
        return self._convolution("conv_wgrad", 1, (image, loss), padding, stride, dilation)

    def _attention(self, name, compute, arrays, results, *settings):
        names = "scale", "bias", "use_padding_mask", "seq_len_q", "seq_len_kv", "left", "right"
        options = SimpleNamespace(**dict(zip(names, settings, strict=True)))
        self._name, self._arrays, self._results = name, arrays, [Tensor() for _ in range(results)]
        self._check = partial(_check_attention, [*arrays, *self._results], options)
        self._compute = partial(compute, options)
        return self._results

    def sdpa(
        self, q, k, v, attn_scale=None, bias=None, use_padding_mask=False, seq_len_q=None, seq_len_kv=None,
        diagonal_band_left_bound=None, diagonal_band_right_bound=None, generate_stats=None,
    ):  # fmt: skip
        assert generate_stats
        masks = use_padding_mask, seq_len_q, seq_len_kv, diagonal_band_left_bound, diagonal_band_right_bound
        return self._attention("sdpa", _attend, (q, k, v), 2, attn_scale, bias, *masks)

    def sdpa_backward(
        self, q, k, v, o, dO, stats, attn_scale=None, bias=None, use_padding_mask=False, seq_len_q=None,  # noqa: N803
        seq_len_kv=None, diagonal_band_left_bound=None, diagonal_band_right_bound=None,
        use_deterministic_algorithm=False,
    ):  # fmt: skip
        assert stats.data_type == data_type.FLOAT and stats.dim == [*q.dim[:3], 1]
        _require(q.dim[2] > 1 or k.dim[2] > 1, "more than one position")
        masks = use_padding_mask, seq_len_q, seq_len_kv, diagonal_band_left_bound, diagonal_band_right_bound
        name = "sdpa_backward" + " deterministic" * use_deterministic_algorithm
        return self._attention(name, _attend_backward, (q, k, v, o, dO, stats), 3, attn_scale, bias, *masks)

    def _advance(self, stage):
        assert self._stage == stage - 1
        self._stage = stage

    def validate(self):
        self._advance(1)
        assert not any(x.is_virtual for x in self._results)
        self._check()

    def build_operation_graph(self):
        self._advance(2)

    def create_execution_plans(self, heuristics=None):
        self._advance(3)

    def deselect_numeric_notes(self, notes):
        assert self._stage == 3
        self._barred.update(notes)

    def deselect_workspace_greater_than(self, workspace_limit):
        _require(workspace_limit >= WORKSPACE_BYTES, "its workspace")

    def check_support(self):
        self._advance(4)

    def build_plans(self):
        self._advance(5)

    def get_workspace_size(self):
        assert self._stage == 5
        return WORKSPACE_BYTES

    def execute(self, tensor_dict, workspace=None, handle=None):
        assert self._stage == 5 and handle is self._handle
        assert all(type(address) is int and address % 16 == 0 for address in (*tensor_dict.values(), workspace))
        views = {x: array(address, x.data_type.value, x.dim, x.stride) for x, address in tensor_dict.items()}
        is_tf32 = self._arrays[0].data_type == data_type.FLOAT and numerical_note.TENSOR_CORE not in self._barred

        def read(tensor):
            return (as_tf32(views[tensor]) if is_tf32 else views[tensor]).astype(np.float64)

        def work():
            for tensor, value in zip(self._results, self._compute(read, *map(read, self._arrays)), strict=True):
                views[tensor][...] = value

        name = self._name + " tf32" * is_tf32 + " deterministic" * (numerical_note.NONDETERMINISTIC in self._barred)
        launch(name, handle.stream, work, workspace, WORKSPACE_BYTES)
