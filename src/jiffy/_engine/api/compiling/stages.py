"""The steps of compiling ahead of time: `jit(f).trace(...)`, `.lower()`, `.compile()`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jiffy._engine.api.compiling.call_plans import Dispatcher, TracedFunction
from jiffy._engine.api.functions import differences
from jiffy._engine.api.refs.calls import arrays_and_refs, flatten_arguments
from jiffy._engine.backends.cpu.compiling import llvm_text, schedule_text
from jiffy._engine.base import here
from jiffy._engine.core import ShapedArray, state
from jiffy._engine.core.jaxpr import prune
from jiffy._engine.core.tracing import eval_trace
from jiffy._engine.core.types_of import ShapeDtypeStruct
from jiffy._engine.primitives.across_devices.constraints import sharding_constraint_p
from jiffy._engine.runtime.running import execution
from jiffy._engine.runtime.running.sharded import result_shardings
from jiffy._engine.topology.devices import current_device, default_backend
from jiffy._engine.topology.mesh import PartitionSpec
from jiffy._engine.topology.sharding import Format, Layout, NamedSharding, SingleDeviceSharding, is_spread
from jiffy._engine.transforms.flops import count_flops
from jiffy._engine.trees.structure import leaf_paths


class MemoryAnalysis(NamedTuple):
    argument_size_in_bytes: int
    output_size_in_bytes: int
    temp_size_in_bytes: int


class ArgInfo(ShapeDtypeStruct):
    """One leaf of the arguments, and whether it is donated."""

    __slots__ = ("_aval", "donated")

    def __init__(self, aval: ShapedArray, donated: bool) -> None:
        super().__init__(aval.shape, aval.dtype)
        self._aval, self.donated = aval, donated


def _bytes(avals: Sequence[ShapedArray]) -> int:
    return sum(aval.size * aval.storage.itemsize for aval in avals)


def _formats(avals: Sequence[ShapedArray], shardings: Sequence[Any]) -> list[Format]:
    return [Format(Layout(tuple(range(aval.ndim))), sharding) for aval, sharding in zip(avals, shardings)]


class _Stage:
    def __init__(self, traced: TracedFunction, donated: tuple[int, ...], shardings: Sequence[Any]) -> None:
        self._traced, self._name, self._donated, self._shardings = traced, traced.name, donated, shardings
        self.in_tree, self.out_tree = traced.in_tree, traced.out_tree
        self._code = traced.pure
        self._reused = donated if traced.refs is None else traced.refs.donated(donated)

    @property
    def _avals(self) -> list[ShapedArray]:
        return self._traced.avals

    @property
    def in_avals(self) -> Any:
        return self.in_tree.unflatten(self._avals)

    @property
    def donate_argnums(self) -> tuple[int, ...]:
        """Which leaves of the arguments are donated."""
        return self._donated

    @property
    def args_info(self) -> Any:
        donated = set(self._donated)
        return self.in_tree.unflatten([ArgInfo(aval, n in donated) for n, aval in enumerate(self._avals)])

    def cost_analysis(self) -> dict[str, float]:
        """The "flops" that the results depend on (see `count_flops`), and the least "bytes accessed": in and out."""
        program = prune(self._code, [True] * len(self._code.outvars))[0]
        moved = _bytes(program.in_avals + program.out_avals + [var.aval for var in program.jaxpr.constvars])
        return {"flops": float(count_flops(program.jaxpr)), "bytes accessed": float(moved)}

    @property
    def out_info(self) -> Any:
        typed = zip(self._traced.program.out_avals, self._result_shardings())
        return self.out_tree.unflatten([ShapeDtypeStruct(a.shape, a.dtype, sharding=s) for a, s in typed])

    def _result_shardings(self) -> list[Any]:
        return [aval.cut for aval in self._traced.program.out_avals]


class Traced(_Stage):
    """A function traced for one signature."""

    @property
    def jaxpr(self) -> Any:
        return self._traced.program

    @property
    def fun_name(self) -> str:
        return self._name

    @property
    def out_avals(self) -> list[ShapedArray]:
        return list(self._traced.program.out_avals)

    def lower(self, *, lowering_platforms: Sequence[str] | None = None) -> Lowered:
        """Tracing has already made choices for the default platform, so no other can be asked for."""
        asked = [lowering_platforms] if isinstance(lowering_platforms, str) else lowering_platforms or ()
        if any({"cuda": "gpu"}.get(platform, platform) != default_backend() for platform in asked):
            raise NotImplementedError(
                f"{here()}: jiffy lowers only for the platform in use, {default_backend()!r}, but got {tuple(asked)}."
            )
        return Lowered(self._traced, self._donated, self._shardings)


class Lowered(_Stage):
    """A function that is ready to compile."""

    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        """A StableHLO module, in which `debug_info` marks each operation with the user's line.

        The dialect "schedule" gives jiffy's own kernels for the CPU instead. That is for reading, and may change.
        """
        if dialect == "schedule":
            return schedule_text(self._code, self._reused)
        if dialect not in (None, "stablehlo"):
            raise NotImplementedError(f"{here()}: jiffy prints 'stablehlo' or 'schedule', but not {dialect!r}.")
        from jiffy._engine.backends.xla.printing import module_text

        return module_text(self._code, self._name, debug_info)

    def compiler_ir(self, dialect: str | None = None) -> str:
        """The same text. There is no MLIR object behind it."""
        return self.as_text(dialect)

    def compile(self, compiler_options: dict[str, Any] | None = None) -> Compiled:
        return Compiled(self._traced, self._donated, self._shardings)


class Compiled(_Stage, Dispatcher):
    """Machine code for one signature. Call it without the static arguments."""

    def __init__(self, traced: TracedFunction, donated: tuple[int, ...], shardings: Sequence[Any]) -> None:
        super().__init__(traced, donated, shardings)
        if traced.captured:
            raise TypeError(f"{here()}: {self._name} closes over traced values, so it cannot be compiled by itself.")
        self._executable = execution.compiled(self._code, self._name, self._reused, current_device())

    def _placements(self) -> tuple[list[Any], list[Any]]:
        program, given = self._traced.program, self._shardings
        if (mesh := execution.mesh_of(program, next(filter(is_spread, given), current_device()))) is None:
            one = SingleDeviceSharding(current_device())
            return [each or one for each in given], [aval.cut or one for aval in program.out_avals]
        wanted = {e.invars[0]: e.params["sharding"] for e in program.eqns[::-1] if e.primitive is sharding_constraint_p}
        whole = NamedSharding(mesh, PartitionSpec())
        given = [s if is_spread(s) else wanted.get(var, whole).settled for s, var in zip(given, program.invars)]
        return given, result_shardings(program, mesh, given)

    def _result_shardings(self) -> list[Any]:
        return self._placements()[1]

    @property
    def input_shardings(self) -> Any:
        """Of the positional and the keyword arguments. Others work too, and are laid out again where they must be."""
        return self.in_tree.unflatten(self._placements()[0])

    @property
    def output_shardings(self) -> Any:
        return self.out_tree.unflatten(self._placements()[1])

    @property
    def input_formats(self) -> Any:
        return self.in_tree.unflatten(_formats(self._avals, self._placements()[0]))

    @property
    def output_formats(self) -> Any:
        return self.out_tree.unflatten(_formats(self._traced.program.out_avals, self._placements()[1]))

    def as_text(self) -> str:
        """The LLVM IR for the CPU."""
        return llvm_text(self._code, self._reused)

    def runtime_executable(self) -> Any:
        """The back end's own object, whose interface may change."""
        return self._executable

    def memory_analysis(self) -> MemoryAnalysis:
        """The bytes that a call takes in, gives back and uses meanwhile."""
        program = self._code
        return MemoryAnalysis(_bytes(program.in_avals), _bytes(program.out_avals), self._executable.temporary_bytes)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if state.trace is not eval_trace:
            raise TypeError(f"{here()}: a compiled function cannot be transformed. Use the jitted function instead.")
        leaves, tree = flatten_arguments((args, kwargs))
        inputs = arrays_and_refs(leaves, lambda: [f"(args, kwargs){path}" for path in leaf_paths(tree)])
        given, wanted = (tree, [x.aval for x in inputs]), (self.in_tree, self._avals)
        if problem := differences("(args, kwargs)", given, wanted, "{} but was compiled as {}"):
            raise TypeError(f"{here()}: {problem}.")
        return self._run_and_remember(self._traced, (args, kwargs), inputs, self._donated)
