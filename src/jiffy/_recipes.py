"""Functions that are pickled as the call that made them, such as `grad(f)`.

cloudpickle stores a closure as its code, with the private path of each helper that the code uses. So the closure is
put behind one that uses none, and that holds only a recipe.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, update_wrapper, wraps
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Recipe(partial[Any]):
    """Calls a function, and adds no frame."""

    made_by: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.made_by


def _recipe(function: Callable[..., Any], maker: Callable[..., Any], *args: Any) -> _Recipe:
    recipe = _Recipe(function)
    recipe.made_by = maker, args
    return recipe


def _as_function(recipe: _Recipe) -> Callable[..., Any]:
    """Libraries tell functions from other callables, and only functions become methods."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return recipe(*args, **kwargs)
        except Exception as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    update_wrapper(call, recipe.func)
    vars(call)["__wrapped__"] = recipe
    return call


def _is_engine_code(value: Any) -> bool:
    function = value.__func__ if type(value) is MethodType else value
    return type(function) is FunctionType and function.__globals__.get("__name__", "").startswith("jiffy._engine.")


@cache
def _remembering(factory: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(factory)
    def make(*args: Any, **kwargs: Any) -> Any:
        made = factory(*args, **kwargs)
        if type(made) is partial:  # A decorator, which still waits for its function.
            return partial(make, *made.args, **made.keywords) if made.func is factory else made
        recipe = _recipe(made, partial(make, *args, **kwargs))
        result = _as_function(recipe) if type(made) is FunctionType else made
        for name, value in list(vars(made).items()):
            if name == "__wrapped__":
                vars(result)[name] = args[0] if args else value
            elif _is_engine_code(value) and not any(value is arg for arg in args):  # A rule, or `pmap(f).lower`.
                vars(result)[name] = _as_function(_recipe(value, getattr, recipe, name))
        return result

    return make


def pickled_as_call(factory: F) -> F:
    """Mark a public function that returns a function. Marking one twice gives the same object."""
    return cast(F, _remembering(factory))
