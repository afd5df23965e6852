"""Tracing, lowering and compiling ahead of time, and the stand-ins that they take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

b = np.float32([1, -2])


def test_struct_like_an_array():
    like, struct = jax.ShapeDtypeStruct.like, jax.ShapeDtypeStruct
    assert like(jnp.ones(2)) == like(np.ones(2)) == like(struct((2,), "float32")) == struct((2,), "float32")
    assert like(1.0) == struct((), "float32", weak_type=True)
    assert like(jax.random.key(0)).dtype == jax.random.key(0).dtype
    assert jax.jit(lambda x: like(x).size)(b) == 2


def test_lowered_says_what_is_donated():
    assert jax.jit(jnp.sin, donate_argnums=0).lower(b).args_info[0][0].donated


def test_every_stage_describes_its_arguments():
    traced = jax.jit(lambda n, p, q: q, static_argnums=0, donate_argnums=2).trace(5, {"v": b, "w": b}, 1.0)
    for stage in (traced, traced.lower(), traced.lower().compile()):
        (p, q), _ = stage.args_info
        assert (p["v"].shape, p["v"].dtype, p["v"].donated, q.donated) == ((2,), "float32", False, True)
        assert isinstance(q, jax.stages.ArgInfo) and stage.donate_argnums == (2,)
        assert stage.in_avals == (({"v": jax.typeof(b), "w": jax.typeof(b)}, jax.typeof(1.0)), {})


def test_lowering_for_a_named_platform():
    traced = jax.jit(jnp.abs).trace(b)
    assert traced.lower(lowering_platforms=("cpu",)).compile()(b).tolist() == [1, 2]
    for others in (("tpu",), ("cpu", "cuda")):
        with pytest.raises(NotImplementedError, match="platform in use"):
            traced.lower(lowering_platforms=others)


@pytest.mark.parametrize("donated", [(), 0])
def test_a_compiled_function_refuses_other_arguments(donated):
    compiled = jax.jit(lambda p: p["w"].sum(), donate_argnums=donated).lower({"w": b}).compile()
    arrays = [jnp.ones(3), jnp.ones((2, 1)), jnp.ones(2, int), jnp.ones(2, "float16"), 1.0, [b], None, "text"]
    arrays.append(jax.random.split(jax.random.key(0)))
    for args in [*(({"w": w},) for w in arrays), ({"v": b},), ({"w": b, "v": b},), (b,), (), ({"w": b}, b)]:
        with pytest.raises(TypeError):
            compiled(*args)
    with pytest.raises(TypeError):
        compiled(p={"w": b})
    with jax.enable_x64(), pytest.raises(TypeError):
        compiled({"w": np.ones(2)})
    assert not arrays[0].is_deleted() and compiled({"w": b}) == -1


def test_traced_values_stay_out_of_compiled_functions():
    kept = []
    jax.jit(kept.append)(b)
    with pytest.raises(jax.errors.UnexpectedTracerError):
        jax.jit(jnp.sin).lower(b).compile()(kept[0])
    with pytest.raises(TypeError, match="closes over traced"):
        jax.jit(lambda x: jax.jit(lambda y: x + y).lower(b).compile())(b)


def test_compiler_ir_is_the_stablehlo_text():
    lowered = jax.jit(jnp.sin).lower(1.0)
    assert str(lowered.compiler_ir("stablehlo")) == lowered.as_text()
    assert lowered.compile().runtime_executable().temporary_bytes == 0
