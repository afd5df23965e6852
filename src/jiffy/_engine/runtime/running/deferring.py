"""Eager operations on large arrays: which of them wait in a chain, and when a chain has waited enough.

Whether an operand happens to be ready changes no bit of a result. A small operation that compiled code would round
differently is always NumPy's, and a large one is always compiled.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.base import BoundedCache, dtypes
from jiffy._engine.base.source import user_source
from jiffy._engine.base.subnormals import quiet
from jiffy._engine.core import Params, Primitive, ShapedArray, state
from jiffy._engine.core.deferred import LARGE, DeferredArray
from jiffy._engine.core.tracing import evaluate_on_host
from jiffy._engine.kernel.expr import is_opaque
from jiffy._engine.kernel.forms import Reduction, View
from jiffy._engine.primitives.basic.elementwise import convert_element_type
from jiffy._engine.primitives.basic.views import reshape_p, slice_p
from jiffy._engine.runtime.running.chains import Chain, Step, is_exact

# A chain of a usual length ends where its first line comes round again, so that a loop is cut into like chains.
USUAL_OPERATIONS, MOST_OPERATIONS = 96, 384
# A chain keeps its operands alive. It ends when they are more than this, and this many of its largest result.
HELD_BYTES, HELD_RESULTS = 64 << 20, 6
COSTLY = 40  # In instructions. NumPy makes a pass for each, so such an operation is compiled even if it is exact.
SURELY_AVAILABLE_BYTES = 64 << 20


class _Thread(threading.local):
    chain: Callable[[], Chain | None] = staticmethod(lambda: None)  # Only its arrays keep it.


_thread = _Thread()


def _is_ordinary(aval: ShapedArray, is_converted: bool) -> bool:
    return aval.size > 0 and dtypes.kind(aval.dtype) in "biufck" and (is_converted or not is_opaque(aval.dtype))


def _gains_alone(primitive: Primitive, avals: Sequence[ShapedArray], aval: ShapedArray) -> bool:
    """Whether an exact operation is worth deferring when its operands are ready."""
    if type(primitive.form) is Reduction:
        return avals[0].size >= LARGE
    if type(primitive.form) is View and avals:  # NumPy has some for free, and a piece must not keep the whole alive.
        whole = avals[0]
        is_free = primitive is reshape_p or (primitive is slice_p and aval.shape[1:] == whole.shape[1:])
        return aval.size >= LARGE and not is_free and 2 * aval.size >= whole.size
    return aval.size >= LARGE


class _Decision(NamedTuple):
    step: Step
    waits: bool  # If its operands are ready.
    follows: bool  # If one of them is waiting.
    reduces: bool
    nbytes: int


_decisions: BoundedCache[Any, _Decision] = BoundedCache(4096)


def _decide(primitive: Primitive, avals: list[ShapedArray], params: Params) -> _Decision:
    aval = primitive.type_rule(*avals, **params)
    is_reduction = type(primitive.form) is Reduction
    exact = is_exact(primitive, avals, aval) and getattr(primitive.form, "cost", 0) < COSTLY
    waits = _gains_alone(primitive, avals, aval) if exact else (avals[0] if is_reduction else aval).size >= LARGE
    can = all(_is_ordinary(each, primitive is convert_element_type) for each in (aval, *avals))
    passed = avals[0] if is_reduction else aval
    step = Step(primitive, dict(params), tuple(avals), aval, exact, passed.size * passed.storage.itemsize)
    return _Decision(step, can and waits, can and exact, is_reduction, aval.size * aval.storage.itemsize)


def _open_chain() -> Chain | None:
    """The chain that the next operation would join, unless it is time for that to run."""
    chain = _thread.chain()
    if chain is None or chain.has_run:
        return None
    if len(chain.operations) >= USUAL_OPERATIONS:
        source = state.source or user_source()
        if len(chain.operations) >= MOST_OPERATIONS or chain.first_source == source != chain.last_source:
            chain.run()
            return None
        chain.last_source = source
    return chain


def apply(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    key = primitive, *[x.aval.serial for x in args], *params.items()
    try:
        decision = _decisions.get(key)
    except TypeError:  # A library has bound it with a list.
        return evaluate_on_host(primitive, args, params)
    decision = decision or _decisions.add(key, _decide(primitive, [x.aval for x in args], params))
    (step, waits, follows, reduces, nbytes), chain = decision, _open_chain()
    joins = follows and DeferredArray in map(type, args)
    if not (waits or joins):
        return quiet().run(primitive._runner, primitive, [x._value for x in args], params, step.aval)
    if nbytes > SURELY_AVAILABLE_BYTES:
        np.empty(nbytes, np.uint8)  # An impossible size is an error at this line. No page is touched.
    # The order of a sum depends on the kernel that it is in, so it has one to itself. Nor is a large operand that is
    # ready kept alive for a small result.
    if reduces and not joins:
        return Chain(state.source or user_source()).add(step, args).block_until_ready()
    if chain is None:
        _thread.chain = weakref.ref(chain := Chain(state.source or user_source()))
    result = chain.add(step, args)
    if nbytes > chain.largest_bytes:
        chain.largest_bytes = nbytes
    # A scalar is never left waiting, since a trace would take it for an array and not for a number.
    if not step.aval.shape or (chain.held_bytes > HELD_BYTES and chain.held_bytes > HELD_RESULTS * chain.largest_bytes):
        chain.run()
    return result
