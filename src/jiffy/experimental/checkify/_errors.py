"""The `Error` value, and the primitive that raises one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import jiffy.numpy as jnp
from jiffy._engine.base.source import describe, here, user_source
from jiffy._engine.core.concrete import as_array, is_array_like
from jiffy._engine.core.tracing import Effect, Primitive, state
from jiffy._engine.primitives.basic.families import all_batched_first
from jiffy._engine.trees.flattening import tree_flatten, tree_leaves, tree_map
from jiffy._engine.trees.registry import register_pytree_node
from jiffy._engine.trees.structure import PyTreeDef
from jiffy._naming import stored


class JaxException(Exception):
    """One failed check. Its subclasses are the categories that `checkify` can be asked for."""


@stored
class FailedCheckError(JaxException):
    """The condition of a `check` was false."""


@stored
class NaNError(JaxException):
    """An operation gave NaN."""


@stored
class DivisionByZeroError(JaxException):
    """A divisor was zero."""


@stored
class OOBError(JaxException):
    """An index was out of bounds."""


class JaxRuntimeError(ValueError):
    """What `Error.throw` raises."""


ErrorCategory = type[JaxException]
_MAX_EXAMPLES = 8  # In one message.

user_checks: frozenset[ErrorCategory] = frozenset([FailedCheckError])
nan_checks: frozenset[ErrorCategory] = frozenset([NaNError])
div_checks: frozenset[ErrorCategory] = frozenset([DivisionByZeroError])
index_checks: frozenset[ErrorCategory] = frozenset([OOBError])
float_checks = nan_checks | div_checks
automatic_checks = float_checks | index_checks
all_checks = automatic_checks | user_checks


@stored
class Site(NamedTuple):
    """A place in a program where something is checked."""

    category: ErrorCategory
    template: str
    where: str


class Error:
    """The checks that a function made, in order. Each has an outcome `(failed, args, kwargs)` for its message.

    Under `vmap`, every array of an outcome gains the same leading axes.
    """

    def __init__(self, sites: Sequence[Site], outcomes: Sequence[Any]) -> None:
        self.sites, self.outcomes = tuple(sites), tuple(outcomes)

    def __add__(self, later: Error) -> Error:
        return Error(self.sites + later.sites, self.outcomes + later.outcomes)

    def get_exception(self) -> JaxException | None:
        """The first failure, or None. Under `vmap`, it has a line for the first failure of each of a few examples."""
        category = None
        lines: dict[tuple[int, ...], str] = {}
        for site, (failed, *values) in zip(self.sites, self.outcomes):
            for index in map(tuple, np.argwhere(np.asarray(failed))[:_MAX_EXAMPLES].tolist()):
                if index not in lines and len(lines) < _MAX_EXAMPLES and (index or not lines):
                    args, kwargs = tree_map(lambda value, index=index: as_array(np.asarray(value)[index]), values)
                    batch = f", at mapped index {', '.join(map(str, index))}" if index else ""
                    lines[index] = f"{site.template.format(*args, **kwargs)} ({site.where}{batch})"
                    category = category or site.category
            if () in lines:  # It failed for every example.
                break
        return None if category is None else category("\n".join(lines.values()))

    def get(self) -> str | None:
        """The message of the first failure, or None."""
        exception = self.get_exception()
        return None if exception is None else str(exception)

    def throw(self) -> None:
        """Raise the first failure, if there was one."""
        check_error(self)


register_pytree_node(Error, lambda error: (error.outcomes, error.sites), Error)

init_error = Error((), ())


def failure(category: ErrorCategory, failed: Any, template: str, /, *args: Any, **kwargs: Any) -> Error:
    """The outcome of one check, made at the user's current line."""
    return Error([Site(category, template, describe(state.source or user_source()))], [(failed, args, kwargs)])


def _raise(*values: np.ndarray, treedef: PyTreeDef, debug: bool) -> list[np.ndarray]:
    exception = None if debug else treedef.unflatten(values).get_exception()
    if exception is not None:
        raise JaxRuntimeError(str(exception)) from exception
    return []


class _CheckEffect(Effect):
    raises = True


_EFFECTS = frozenset([_CheckEffect()])

check_p: Primitive = Primitive(
    "check",
    multiple_results=True,
    type_rule=lambda *_, **params: [],
    evaluate=_raise,
    expand=lambda *_, treedef, debug: [] if debug else NotImplemented,
    effects=lambda *avals, **_: _EFFECTS,
    jvp=lambda primals, tangents, **params: (check_p.bind(*primals, **params), []),
    batch=lambda operands, dims, **params: (check_p.bind(*all_batched_first(operands, dims), **params), []),
)


def _bind(error: Error, debug: bool) -> None:
    leaves, treedef = tree_flatten(error)
    check_p.bind(*leaves, treedef=treedef, debug=debug)


def check_error(error: Error) -> None:
    """Raise the error if a check failed, or inside `checkify`, pass it on."""
    if not isinstance(error, Error):
        raise TypeError(f"{here()}: check_error needs an Error, but got a {type(error).__name__}.")
    _bind(error, debug=False)


def check(pred: Any, msg: str, *fmt_args: Any, debug: bool = False, **fmt_kwargs: Any) -> None:
    """Require `pred`. Inside `checkify` a failure is recorded, and elsewhere, even in compiled code, it is raised."""
    if not is_array_like(pred) or as_array(pred).shape or as_array(pred).dtype != bool:
        raise TypeError(f"{here()}: check needs a boolean scalar, but got {pred!r}.")
    for value in tree_leaves((fmt_args, fmt_kwargs)):
        if not is_array_like(value):
            raise TypeError(f"{here()}: the values for a check's message must be arrays, but one is {value!r}.")
    _bind(failure(FailedCheckError, jnp.logical_not(pred), msg, *fmt_args, **fmt_kwargs), debug)


def debug_check(pred: Any, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """A `check` that does nothing outside `checkify`."""
    check(pred, msg, *fmt_args, debug=True, **fmt_kwargs)
