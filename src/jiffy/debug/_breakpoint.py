"""A debugger prompt inside a compiled function.

The Python frames are gone by the time the program runs, so they are captured while tracing, and their traced variables
become the operands of a callback.
"""

from __future__ import annotations

import cmd
import linecache
import pprint
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from jiffy._engine.api.callback_functions import debug_callback
from jiffy._engine.base.source import PACKAGE_FOLDER
from jiffy._engine.core.tracing import Tracer
from jiffy._engine.trees.flattening import tree_flatten
from jiffy._engine.trees.structure import PyTreeDef

_RUN_TIME = object()  # Stands where a traced leaf was.


class _Frame(NamedTuple):
    file: str
    line: int
    function: str
    globals: dict[str, Any]
    plain: dict[str, Any]
    traced: dict[str, tuple[PyTreeDef, list[Any]]]

    def variables(self, next_value: Callable[[], Any]) -> dict[str, Any]:
        rebuilt = {
            name: treedef.unflatten([next_value() if leaf is _RUN_TIME else leaf for leaf in leaves])
            for name, (treedef, leaves) in self.traced.items()
        }
        return self.globals | self.plain | rebuilt


def _capture(frame: FrameType, tracers: list[Tracer]) -> _Frame:
    captured = _Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, frame.f_globals, {}, {})
    for name, value in list(frame.f_locals.items()) if frame.f_locals is not frame.f_globals else ():
        try:
            leaves, treedef = tree_flatten(value)
        except Exception:  # Any variable of any caller comes through here, pytree or not.
            leaves = []
        found = [leaf for leaf in leaves if isinstance(leaf, Tracer)]
        if found:
            captured.traced[name] = treedef, [_RUN_TIME if isinstance(leaf, Tracer) else leaf for leaf in leaves]
            tracers += found
        else:
            captured.plain[name] = value
    return captured


class _Debugger(cmd.Cmd):
    prompt = "(jdb) "
    intro = "Stopped at a breakpoint. Type an expression to see its value, c to continue, or help."

    def __init__(self, frames: list[_Frame], values: tuple[Any, ...], stdin: Any = None, stdout: Any = None) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput = stdin is None
        next_value = iter(values).__next__
        self.frames, self.variables = frames, [frame.variables(next_value) for frame in frames]
        self.depth = 0

    def _say(self, text: str) -> None:
        print(text, file=self.stdout)

    def _evaluate(self, expression: str, render: Callable[[Any], str]) -> None:
        try:
            self._say(render(eval(expression, self.variables[self.depth])))
        except Exception as error:
            self._say("*** " + traceback.format_exception_only(error)[-1].strip())

    def _move(self, step: int) -> None:
        if 0 <= self.depth + step < len(self.frames):
            self.depth += step
            self.do_l("")
        else:
            self._say("There are no more frames that way.")

    def default(self, line: str) -> None:
        self._evaluate(line, repr)

    def emptyline(self) -> bool:
        return False

    def do_p(self, expression: str) -> None:
        """p EXPRESSION: print its value."""
        self._evaluate(expression, repr)

    def do_pp(self, expression: str) -> None:
        """pp EXPRESSION: print its value, laid out over lines."""
        self._evaluate(expression, pprint.pformat)

    def do_u(self, _: str) -> None:
        """Go up to the caller's frame."""
        self._move(1)

    def do_d(self, _: str) -> None:
        """Go down, back towards the breakpoint."""
        self._move(-1)

    def do_l(self, _: str) -> None:
        """List the source around this frame's line."""
        frame = self.frames[self.depth]
        self._say(f"> {frame.file}({frame.line})")
        for number in range(max(1, frame.line - 5), frame.line + 6):
            if text := linecache.getline(frame.file, number, frame.globals):
                self._say(f"{'->' if number == frame.line else '  '} {text.rstrip()}")

    def do_w(self, _: str) -> None:
        """Show the stack of calls."""
        stack = [(frame.file, frame.line, frame.function, None) for frame in reversed(self.frames)]
        self._say("".join(traceback.format_list(stack)).rstrip())

    def do_c(self, _: str) -> bool:
        """Continue the program."""
        return True

    def do_q(self, _: str) -> None:
        """Quit the program."""
        sys.exit(0)

    do_up, do_down, do_list, do_where, do_bt = do_u, do_d, do_l, do_w, do_w
    do_cont = do_continue = do_EOF = do_c
    do_quit = do_exit = do_q


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Any = None,
    **kwargs: Any,
) -> Any:
    """Stop here at run time, with a prompt that can read the variables of this frame and its callers.

    `stdin` and `stdout` may name other streams for the prompt. `token` is returned as it is.
    """
    if backend not in (None, "cli"):
        raise ValueError(f"The only debugger backend is 'cli', but got {backend!r}.")
    if unknown := kwargs.keys() - {"stdin", "stdout"}:
        raise TypeError(f"breakpoint got the unknown arguments {sorted(unknown)}.")
    if num_frames is not None and num_frames < 1:
        raise ValueError(f"num_frames must be 1 or more, but got {num_frames}.")
    stack = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    stack = [frame for frame in stack if not (filter_frames and frame.f_code.co_filename.startswith(PACKAGE_FOLDER))]
    tracers: list[Tracer] = []
    frames = [_capture(frame, tracers) for frame in stack[:num_frames]]
    debug_callback(lambda *values: _Debugger(frames, values, **kwargs).cmdloop(), tracers, {}, ordered)
    return token
