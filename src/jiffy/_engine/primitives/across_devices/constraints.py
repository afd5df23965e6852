"""Asking for a value in a program to be laid out in a certain way."""

from collections.abc import Sequence
from typing import Any

from jiffy._engine.core import Array, ClosedJaxpr, Primitive, ShapedArray
from jiffy._engine.core.avals import cut_as, only_axes
from jiffy._engine.core.tracing import MappedAxis
from jiffy._engine.topology.mesh import PartitionSpec, mesh_axes, mesh_in_scope
from jiffy._engine.topology.sharding import NamedSharding, Sharding, as_far_as_it_divides


class _Constraint(Primitive):
    """Its result is its operand, laid out as `sharding` says."""

    def type_rule(self, *avals: Any, **params: Any) -> Any:
        return avals[0]

    def mark(self, result: ShapedArray, x: ShapedArray, sharding: Any) -> ShapedArray:
        spec, scope = [*sharding.spec, *[None] * x.ndim], mesh_in_scope()
        before = x.cut.spec if x.cut and x.cut.mesh.shape == sharding.mesh.shape else [None] * x.ndim
        left_open = only_axes(before, set(sharding.mesh.axis_names).difference(sharding._axis_names))
        entries = [kept if entry is PartitionSpec.UNCONSTRAINED else entry for kept, entry in zip(left_open, spec)]
        explicit = {*sharding.mesh.explicit_axes, *(scope.explicit_axes if scope.shape == sharding.mesh.shape else ())}
        return result.marked(x.vma, cut_as(sharding.mesh, only_axes(entries, explicit), sharding.spec))

    def expand(self, x: Array, sharding: Sharding) -> Array:
        return x

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], sharding: Sharding) -> tuple[Array, Any]:
        return self.bind(*primals, sharding=sharding), self.bind(*tangents, sharding=sharding)

    def transpose(self, cotangent: Array, x: Any, sharding: NamedSharding) -> list[Array]:
        spec = sharding.spec.update(unreduced=sharding.spec.reduced, reduced=sharding.spec.unreduced)
        return [self.bind(cotangent, sharding=sharding.update(spec=spec))]

    def batch_with_axis(self, axis: MappedAxis, operands: Any, dims: Any, sharding: NamedSharding) -> tuple[Array, Any]:
        (x,), (dim,) = operands, dims
        # It describes one device's piece, and says nothing of the whole, unless it names axes that types still show.
        if axis.is_devices and set(sharding._axis_names).isdisjoint(sharding.mesh.explicit_axes):
            return x, dim
        if dim is not None:
            entries, used = [*sharding.spec, *[None] * (dim - len(sharding.spec))], sharding._axis_names
            names = [name for name in mesh_axes(axis.spmd_name) if name in sharding.mesh.shape and name not in used]
            entries.insert(dim, names or PartitionSpec.UNCONSTRAINED)
            sharding = as_far_as_it_divides(sharding.update(spec=entries), x.shape)
        return self.bind(x, sharding=sharding), dim


sharding_constraint_p = _Constraint("sharding_constraint")


def cut_like(x: Any, wanted: NamedSharding | None) -> Any:
    """An array or a symbolic zero, with these explicit mesh axes in its type."""
    if not isinstance(x, Array) or x.aval.cut == wanted:
        return x
    return sharding_constraint_p.bind(x, sharding=wanted or x.aval.cut.update(spec=PartitionSpec(*[None] * x.ndim)))  # type: ignore[union-attr]


def asked_for(program: ClosedJaxpr) -> list[Any]:
    """For each result, the sharding that a constraint on it names in full, or None."""
    asked = {eqn.outvars[0]: eqn.params["sharding"] for eqn in program.eqns if eqn.primitive is sharding_constraint_p}
    return [found if (found := asked.get(atom)) and found is found.settled else None for atom in program.outvars]
