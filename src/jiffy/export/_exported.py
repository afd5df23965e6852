"""`Exported`: calling a stored function under any transformation, and turning it into bytes and back."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from jiffy._engine.api.compiling.jit import jit
from jiffy._engine.base import dtypes, flagged, here, merge, unflagged
from jiffy._engine.base.errors import InconclusiveDimensionOperation
from jiffy._engine.base.source import api_boundary
from jiffy._engine.core import Array, ConcreteArray, ShapedArray, as_array
from jiffy._engine.core.staging import trace_flat
from jiffy._engine.core.types_of import typeof
from jiffy._engine.primitives.basic.families import instantiate, zero_tangent
from jiffy._engine.primitives.calls.control import custom_jvp_call_p, custom_lin_p
from jiffy._engine.topology.devices import default_backend
from jiffy._engine.topology.mesh import concrete_mesh, mesh_in_scope
from jiffy._engine.topology.sharding import is_spread
from jiffy._engine.transforms.derivatives.jvp import nonzero, with_zeros
from jiffy._engine.trees.flattening import tree_flatten
from jiffy.export import _format
from jiffy.export._framing import VERSION, Refusal, damaged
from jiffy.export._layouts import fits, sharding_on
from jiffy.export._programs import Function, symbolic_sizes
from jiffy.export._running import Sizes, run
from jiffy.export._solving import Solver
from jiffy.lax._hints import target_platforms, with_sharding_constraint

# What the reader and the type rules raise for a file that makes no sense.
_NONSENSE = (
    TypeError, ValueError, LookupError, ArithmeticError, MemoryError, RecursionError, InconclusiveDimensionOperation,
)  # fmt: skip


@dataclass(frozen=True)
class DisabledSafetyCheck:
    """A check that `export`, or a call of its result, is to leave out."""

    _impl: str

    @classmethod
    def platform(cls) -> DisabledSafetyCheck:
        """Allow calls on platforms that the function was not exported for."""
        return cls("platform")

    @classmethod
    def custom_call(cls, target_name: str) -> DisabledSafetyCheck:
        """Allow a call of foreign code. jiffy's programs have none, so this changes nothing."""
        return cls(f"custom_call:{target_name}")

    def is_custom_call(self) -> str | None:
        """The target's name, if `custom_call` made this."""
        kind, _, target = self._impl.partition(":")
        return target if kind == "custom_call" else None


def platform_name(backend: str) -> str:
    return "cuda" if backend == "gpu" else backend


def default_export_platform() -> str:
    """The platform in use: "cpu" or "cuda"."""
    return platform_name(default_backend())


def vjp_types(function: Function) -> tuple[list[ShapedArray], list[ShapedArray]]:
    """Those of the VJP's arguments and results."""
    cotangents = [aval.to_tangent_aval() for aval in function.out_avals]
    return [*function.in_avals, *cotangents], [aval.to_tangent_aval() for aval in function.in_avals]


class Exported:
    """A traced function that holds no Python code. `export` and `deserialize` make one.

    `in_tree` is the structure of `(args, kwargs)`, and `in_avals` has the types of its leaves.
    """

    calling_convention_version = VERSION
    ordered_effects = unordered_effects = ()

    def __init__(self, function: Function, make_vjp: Callable[[], Exported] | None) -> None:
        self._function, self._make_vjp, self._solver = function, make_vjp, Solver(function)
        self.fun_name, self.platforms, self.nr_devices = function.name, function.platforms, function.devices
        self.in_tree, self.in_avals = function.in_tree, function.in_avals
        self.out_tree, self.out_avals = function.out_tree, function.out_avals
        self.disabled_safety_checks = tuple(map(DisabledSafetyCheck, function.disabled_checks))
        self.module_kept_var_idx = tuple(range(len(self.in_avals)))
        self.uses_global_constants = any(True for _ in symbolic_sizes(self.in_avals))

    def has_vjp(self) -> bool:
        """Whether it can be differentiated. A loaded function can, to the `vjp_order` that it was serialized with."""
        return self._make_vjp is not None

    @cached_property
    def _vjp(self) -> Exported:
        if self._make_vjp is None:
            raise ValueError(
                f"{here()}: no VJP of {self.fun_name} was stored, so it has no derivative. "
                "Serialize it with a `vjp_order` that is as high as the order of the derivative."
            )
        return self._make_vjp()

    @api_boundary
    def vjp(self) -> Exported:
        """The function from the leaves of the arguments and the results' cotangents to the arguments' cotangents."""
        return self._vjp

    @api_boundary
    def serialize(self, vjp_order: int = 0) -> bytearray:
        """Bytes for `deserialize`, with what reverse-mode derivatives up to this order need."""
        if operator.index(vjp_order) < 0:
            raise ValueError(f"{here()}: vjp_order cannot be negative, but is {vjp_order}.")
        chain = [self]
        for _ in range(vjp_order):
            chain.append(chain[-1].vjp())
        return _format.write([each._function for each in chain])

    def in_shardings_jax(self, mesh: Any) -> tuple[Any, ...]:
        """For each leaf of the arguments, its sharding on a mesh of the shape it was exported for, or None."""
        return tuple([sharding_on(mesh, layout) for layout in self._function.in_layouts])

    def out_shardings_jax(self, mesh: Any) -> tuple[Any, ...]:
        """The same for the results."""
        return tuple([sharding_on(mesh, layout) for layout in self._function.out_layouts])

    def mlir_module(self, serialized: bool = True) -> str:
        """The function as StableHLO text, for reading. That is not what is stored."""
        if self.uses_global_constants or not serialized:
            raise NotImplementedError(f"{here()}: jiffy gives StableHLO only as text, and only for fixed shapes.")
        return self._jitted.lower(*self.in_avals).as_text()

    def _bind(self, sizes: Sizes, *inputs: Array) -> list[Array]:
        """The derivative is the stored VJP's. The program has forgotten every custom rule and `stop_gradient`."""

        def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[list[Array], list[Any]]:
            results, moving = self._bind(sizes, *primals), nonzero(tangents)
            inexact = [dtypes.is_inexact(y.dtype) for y in results]
            fixed = list(map(zero_tangent, unflagged(inexact, results)))

            def backward(residuals: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
                return flagged(
                    moving, self._vjp._jitted(*residuals, *map(instantiate, merge(inexact, cotangents, fixed)))
                )

            avals = tuple([y.aval for y in flagged(inexact, results)])
            linear = custom_lin_p.bind(
                *primals, *flagged(moving, tangents), backward=backward, num_res=len(primals), out_avals=avals
            )
            return results, with_zeros(inexact, linear, results)

        return custom_jvp_call_p.bind(*inputs, call_jaxpr=partial(run, self._function, sizes), rule=rule)

    @cached_property
    def _jitted(self) -> Any:
        def flat(*leaves: Any) -> list[Array]:
            return self._bind(self._solver.solve(list(map(typeof, leaves))), *map(as_array, leaves))

        flat.__name__ = self.fun_name
        return jit(flat)

    def _laid_out(self, results: list[Array], leaves: list[Any]) -> list[Array]:
        """On the mesh of the arguments, or else the current one, if it is like the one that was exported for."""
        spread: list[Any] = [x.sharding for x in leaves if isinstance(x, ConcreteArray) and is_spread(x.sharding)]
        mesh = spread[0].plain.mesh if spread else concrete_mesh(mesh_in_scope())
        return [
            with_sharding_constraint(y, sharding_on(mesh, layout)) if fits(layout, mesh) else y
            for y, layout in zip(results, self._function.out_layouts)
        ]

    @api_boundary
    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function, without its static arguments. It is compiled once for each shape."""
        leaves, tree = tree_flatten((args, kwargs))
        if tree != self.in_tree:
            raise ValueError(
                f"{here()}: {self.fun_name} was exported for (args, kwargs) of {self.in_tree}, not {tree}."
            )
        for platform in map(platform_name, target_platforms()):
            if platform not in self.platforms and "platform" not in self._function.disabled_checks:
                raise ValueError(
                    f"{here()}: {self.fun_name} was exported for {self.platforms}, and is called for {platform!r}. "
                    "List that in export's `platforms`."
                )
        results = self._jitted(*leaves)
        return self.out_tree.unflatten(self._laid_out(results, leaves) if self.nr_devices > 1 else results)

    def __repr__(self) -> str:
        takes, gives = (", ".join(aval.str_short() for aval in avals) for avals in (self.in_avals, self.out_avals))
        return f"<Exported {self.fun_name}({takes}) -> ({gives})>"


def _checked(function: Function, vjp: Exported | None) -> Exported:
    trace_flat(partial(run, function, lambda size: size), function.in_avals)
    for wanted, found in zip(vjp_types(function), (vjp.in_avals, vjp.out_avals)) if vjp else ():
        if len(wanted) != len(found) or not all(map(ShapedArray.matches, wanted, found)):
            raise damaged(f"the VJP of {function.name} has the wrong types")
    return Exported(function, None if vjp is None else lambda: vjp)


@api_boundary
def deserialize(blob: Any) -> Exported:
    """Load what `Exported.serialize` gave. Nothing in it is run, and every operation is checked."""
    try:
        memoryview(blob)
    except TypeError:
        raise TypeError(f"{here()}: deserialize takes bytes, but got a {type(blob).__name__}.") from None
    try:
        loaded: Any = None
        for function in reversed(_format.read(blob)):
            loaded = _checked(function, loaded)
        return loaded
    except Refusal:
        raise
    except _NONSENSE as error:
        raise damaged(str(error).removeprefix(f"{here()}: ") or type(error).__name__) from error
