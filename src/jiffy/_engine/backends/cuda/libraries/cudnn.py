"""Convolutions and attention by cuDNN, through NVIDIA's `cudnn` front end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jiffy._engine.backends.cuda.environment import is_deterministic
from jiffy._engine.backends.cuda.libraries.jobs import Attend, Convolve, Declined, Plan
from jiffy._engine.base import DType, Shape, dtypes
from jiffy._engine.kernel.index import strides

MOST_CONVOLUTION_WORKSPACE_BYTES = 256 << 20  # Some engines would write all the windows out there.
_TYPE_NAMES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE", "int32": "INT32"}
_BY_HEAD = 0, 2, 1, 3


class Description:
    """A job as a cuDNN graph. `tensors` are the call's operands and then its results."""

    def __init__(self, cudnn: Any, job: Convolve | Attend, **where: Any) -> None:
        self.cudnn, self.tensors = cudnn, list[Any]()
        sums = self._type(dtypes.float64 if job.dtype == dtypes.float64 else dtypes.float32)
        self.graph = cudnn.pygraph(
            io_data_type=self._type(job.dtype), intermediate_data_type=sums, compute_data_type=sums, **where
        )
        if isinstance(job, Convolve):
            self._convolution(job)
        else:
            self._attention(job)

    def _type(self, dtype: DType) -> Any:
        return getattr(self.cudnn.data_type, _TYPE_NAMES[dtype.name])

    def _tensor(self, shape: Shape, dtype: DType, order: Sequence[int] = range(4), made: Any = None) -> Any:
        """A dense array whose axes cuDNN numbers in this `order`. `made` is the tensor, if an operation gave it."""
        lengths, steps = ([values[axis] for axis in order] for values in (shape, strides(shape)))
        if made is None:
            made = self.graph.tensor(dim=lengths, stride=steps, data_type=self._type(dtype))
        else:
            made.set_output(True).set_dim(lengths).set_stride(steps).set_data_type(self._type(dtype))
        self.tensors.append(made)
        return made

    def _convolution(self, job: Convolve) -> None:
        added = (1,) * (len(job.strides) == 1)  # There is no convolution along one axis.
        shapes = [(shape[0], *added, *shape[1:]) for shape in job.shapes]
        order = 0, len(shapes[0]) - 1, *range(1, len(shapes[0]) - 1)
        first, second = (self._tensor(shape, job.dtype, order) for n, shape in enumerate(shapes) if n != job.unknown)
        geometry = {
            "padding": [0] * len(added) + list(job.padding),
            "stride": list(added + job.strides),
            "dilation": list(added + job.dilation),
        }
        if job.unknown == 0:
            result = self.graph.conv_dgrad(loss=second, filter=first, **geometry)
        elif job.unknown == 1:
            result = self.graph.conv_wgrad(image=first, loss=second, **geometry)
        else:
            result = self.graph.conv_fprop(image=first, weight=second, **geometry)
        self._tensor(shapes[job.unknown], job.dtype, order, result)

    def _attention(self, job: Attend) -> None:
        (batch, queries, heads, _), shapes = job.query, (job.query, job.key, job.key)
        given = {name: self._tensor(shape, job.dtype, _BY_HEAD) for name, shape in zip("qkv", shapes)}
        given["attn_scale"] = job.scale
        if job.bias is not None:
            given["bias"] = self._tensor(job.bias, job.dtype)
        if job.has_lengths:
            given |= {name: self._tensor((batch, 1, 1, 1), dtypes.int32) for name in ("seq_len_q", "seq_len_kv")}
            given["use_padding_mask"] = True
        if job.before is not None:
            given["diagonal_band_left_bound"] = job.before + 1  # It counts the query's own position.
        if job.after is not None:
            given["diagonal_band_right_bound"] = job.after
        rows = batch, heads, queries, 1
        if not job.is_backward:
            result, statistics = self.graph.sdpa(**given, generate_stats=True)
            self._tensor(job.query, job.dtype, _BY_HEAD, result)
            self._tensor(rows, dtypes.float32, made=statistics)
            return
        given["o"], given["stats"] = self._tensor(job.query, job.dtype, _BY_HEAD), self._tensor(rows, dtypes.float32)
        given["dO"] = self._tensor(job.query, job.dtype, _BY_HEAD)
        for cotangent, shape in zip(
            self.graph.sdpa_backward(**given, use_deterministic_algorithm=is_deterministic()), shapes
        ):
            self._tensor(shape, job.dtype, _BY_HEAD, cotangent)


def _unwanted(job: Convolve) -> list[str]:
    """The engines that would lose digits, by their numerical notes. For float32, tensor cores mean TF32."""
    notes = ["REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD", *["NONDETERMINISTIC"] * is_deterministic()]
    return notes if job.tf32 else [*notes, "DOWN_CONVERT_INPUTS", *["TENSOR_CORE"] * (job.dtype == dtypes.float32)]


class Networks:
    needs = "nvidia-cudnn-frontend"

    def __init__(self, runtime: Any) -> None:
        self.cudnn = runtime.module("cudnn")
        self.handle = self.cudnn.create_handle()
        self.cudnn.set_stream(self.handle, runtime.stream_address)

    def plan(self, job: Convolve | Attend) -> Plan:
        cudnn = self.cudnn
        refusals = cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError, TypeError  # The last, if it is old.
        try:
            described = Description(cudnn, job, handle=self.handle)
            graph, tensors = described.graph, described.tensors
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            if isinstance(job, Convolve):
                graph.deselect_numeric_notes([getattr(cudnn.numerical_note, note) for note in _unwanted(job)])
                graph.deselect_workspace_greater_than(MOST_CONVOLUTION_WORKSPACE_BYTES)
            graph.check_support()
            graph.build_plans()
        except refusals as error:
            raise Declined(" ".join(str(error).split())[:300]) from None

        def run(addresses: Sequence[int], workspace: int) -> None:
            graph.execute(dict(zip(tensors, addresses)), workspace, handle=self.handle)

        return Plan(run, graph.get_workspace_size())
