"""Parameters that JAX's primitives have and jiffy's do without. Libraries read them and bind them."""

from typing import Any

_ACCURATE = "exp exp2 log expm1 log1p sin cos tan tanh sqrt rsqrt cbrt logistic"
_JIT = "in_shardings out_shardings in_layouts out_layouts donated_invars ctx_mesh"

# By primitive, the value of each when nothing is asked for.
_BY_GROUP: dict[str, dict[str, Any]] = {
    _ACCURATE: {"accuracy": None},
    "broadcast_in_dim convert_element_type iota": {"sharding": None},
    "dot_general conv_general_dilated": {"precision": None, "out_sharding": None},
    "scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max": {
        "update_jaxpr": None,
        "update_consts": (),
    },
    "mul": {"out_dtype": None},
    "reshape": {"dimensions": None, "sharding": None},
    "reduce_sum rng_bit_generator": {"out_sharding": None},
    "scan": {"unroll": 1},
    "cond": {"branches_platforms": None},
    "jit": dict.fromkeys(_JIT.split()) | {"keep_unused": False, "inline": False, "compiler_options_kvs": ()},
}
SPARE = {name: values for names, values in _BY_GROUP.items() for name in names.split()}
_CHANGE_RESULTS = ("out_dtype", "dimensions")


def without_spare(primitive: str, params: dict[str, Any]) -> dict[str, Any]:
    for name in _CHANGE_RESULTS:
        if name in SPARE[primitive] and params.get(name) is not None:
            raise NotImplementedError(
                f"The primitive {primitive} cannot be bound with {name}. Call jax.lax.{primitive}."
            )
    kept = {name: value for name, value in params.items() if name not in (*SPARE[primitive], "ft_in", "ft_out")}
    if "ft_in" in params:  # From 0.11, JAX gives a scan its groups of operands in place of their sizes.
        kept["num_consts"], kept["num_carry"], _ = map(len, params["ft_in"].unpack())
    return kept


class WithSpare(dict[str, Any]):
    """An equation's parameters. The spare ones can be looked up, but are not among its keys."""

    __slots__ = ("spare",)
    spare: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.spare[name]
