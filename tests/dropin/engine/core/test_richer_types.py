"""Types can hold a sharding or be a reference, and effects can depend on them."""

import jax
import jax.numpy as jnp
import pytest
from jax._src.state.types import AbstractRef
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Effect, Jaxpr, Primitive, Var
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from jiffy._engine.runtime.running import execution


def cut_along(kind):
    return NamedSharding(AbstractMesh((2,), ("x",), kind), PartitionSpec("x"))


def test_only_a_sharding_over_explicit_axes_is_part_of_a_type():
    plain, cut = ShapedArray((4,), "float32"), ShapedArray((4,), "float32", sharding=cut_along(AxisType.Explicit))
    assert cut != plain and cut.sharding.spec == PartitionSpec("x") and plain.sharding.spec == PartitionSpec(None)
    assert cut.update(dtype="int32").sharding == cut.to_tangent_aval().sharding == cut.sharding
    assert ShapedArray((4,), "float32", sharding=cut_along(AxisType.Auto)) is plain.update(sharding=plain.sharding)


def test_compiled_code_takes_no_notice_of_a_sharding():
    cut = ShapedArray((4,), "float32", sharding=cut_along(AxisType.Explicit))
    program = jax.make_jaxpr(lambda x: x * x + 1)(cut)
    assert program.in_avals == [cut] and execution.run(program, [jnp.arange(4.0)], "f")[0].tolist() == [1, 2, 5, 10]


def test_a_program_can_name_a_reference_but_is_not_compiled():
    reference = AbstractRef(ShapedArray((4,), "float32"))
    program = ClosedJaxpr(Jaxpr([], [Var(reference)], [], []))
    assert reference == AbstractRef(ShapedArray((4,), "float32")) and "Ref{f32[4]}" in str(program)
    with pytest.raises(NotImplementedError, match="only programs on arrays"):
        execution.compiled(program, "f")


def test_effects_can_depend_on_the_operands():
    noise, primitive = Effect(), Primitive("noisy_on_vectors")
    primitive.def_effectful_abstract_eval(lambda x: (x, {noise} if x.ndim else set()))
    found = [jax.make_jaxpr(lambda x: primitive.bind(x))(x).effects for x in (jnp.ones(2), 1.0, jnp.ones(3))]
    assert found == [{noise}, set(), {noise}]
