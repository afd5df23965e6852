"""Names that libraries need in order to import, for features that jiffy does not have. Using one is an error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from jiffy._engine.base.source import here


def refuse(name: str, advice: str = "") -> NoReturn:
    raise NotImplementedError(f"{here()}: jiffy does not support {name}. {advice}".rstrip())


def function(name: str, advice: str = "") -> Callable[..., NoReturn]:
    """A function that raises when it is called."""
    return lambda *args, **kwargs: refuse(name, advice)


def class_(name: str, advice: str = "") -> Any:
    """A class that can be subclassed and used with isinstance, and raises when it is instantiated."""
    members = {"__init__": function(name, advice), "__doc__": f"`{name}`, which is not supported."}
    return type(name.rpartition(".")[2], (), members)


def is_refusal(value: Any) -> bool:
    """Whether something exists only so that an import succeeds."""
    return getattr(value, "__module__", None) == __name__


USE_ARRAYS = "Arrays are immutable: update them with x.at[i].set(y)."

Ref = class_("jax.Ref", USE_ARRAYS)
new_ref = function("jax.new_ref", USE_ARRAYS)
