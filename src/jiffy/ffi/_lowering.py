"""A foreign call as the lowering rule of a library's primitive. Such a rule is traced, on arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jiffy._engine.base import here
from jiffy._engine.core import Array
from jiffy._engine.primitives.calls.foreign import TYPED
from jiffy.ffi._calling import ffi_call

_FOR_FFI_CALL = {
    "api_version": "custom_call_api_version",
    "has_side_effect": "has_side_effect",
    "operand_output_aliases": "input_output_aliases",
}


class _Operation(NamedTuple):
    results: list[Array]

    @property
    def result(self) -> Array:
        (only,) = self.results
        return only


def _slowest_first(layouts: Sequence[Any] | None) -> list[Any] | None:
    return None if layouts is None else [each[::-1] if isinstance(each, Sequence) else each for each in layouts]


def build_ffi_lowering_function(
    call_target_name: str,
    *,
    operand_layouts: Sequence[Any] | None = None,
    result_layouts: Sequence[Any] | None = None,
    backend_config: Mapping[str, Any] | str | None = None,
    skip_ffi_layout_processing: bool = False,
    **lowering_args: Any,
) -> Callable[..., Any]:
    """Like `ffi_lowering`, but the function gives an object that has the `results`.

    Layouts mean the same with or without `skip_ffi_layout_processing`.
    """

    def lower(ctx: Any, /, *operands: Array, **params: Any) -> _Operation:
        given = {name: value for name, value in lowering_args.items() if value is not None}
        if unknown := given.keys() - _FOR_FFI_CALL.keys():
            raise NotImplementedError(f"{here()}: jiffy does not support the lowering option {min(unknown)!r}.")
        options = {_FOR_FFI_CALL[name]: value for name, value in given.items()}
        if given.get("api_version", TYPED) != TYPED:
            options["legacy_backend_config"] = backend_config
        elif isinstance(backend_config, Mapping):
            params = {**backend_config, **params}
        elif backend_config:
            raise ValueError(f"{here()}: with api_version={TYPED}, backend_config must be a dictionary.")
        options.update(input_layouts=_slowest_first(operand_layouts), output_layouts=_slowest_first(result_layouts))
        return _Operation(ffi_call(call_target_name, list(ctx.avals_out), **options)(*operands, **params))

    return lower


def ffi_lowering(
    call_target_name: str,
    *,
    operand_layouts: Sequence[Any] | None = None,
    result_layouts: Sequence[Any] | None = None,
    backend_config: Mapping[str, Any] | str | None = None,
    skip_ffi_layout_processing: bool = False,
    **lowering_args: Any,
) -> Callable[..., Any]:
    """A rule for `mlir.register_lowering` that calls a handler, with the primitive's parameters as attributes.

    Unlike those of `ffi_call`, these layouts list the fastest axis first. The other options are `api_version`,
    `has_side_effect` and `operand_output_aliases`.
    """
    layouts: dict[str, Any] = {"operand_layouts": operand_layouts, "result_layouts": result_layouts}
    lower = build_ffi_lowering_function(call_target_name, backend_config=backend_config, **layouts, **lowering_args)
    return lambda ctx, /, *operands, **params: lower(ctx, *operands, **params).results
