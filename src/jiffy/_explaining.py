"""`explain`: what a function compiles to, and where its time goes."""

from __future__ import annotations

import html
import linecache
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from jiffy._engine.api.compiling.jit import PjitFunction
from jiffy._engine.api.functions import check_callable, flatten_arrays
from jiffy._engine.backends.cpu.measuring import measure
from jiffy._engine.base import here
from jiffy._engine.base.source import api_boundary
from jiffy._engine.compiler.loops.reports import Measurement, StepReport
from jiffy._engine.core import state
from jiffy._engine.core.tracing import eval_trace, has_side_effects
from jiffy._engine.runtime.placing.placement import choose_device
from jiffy._engine.runtime.running import execution, sharded
from jiffy._engine.runtime.running.measuring import measure_on_gpus
from jiffy._engine.topology.devices import process_count

_COLUMNS = (
    "#",
    "kind",
    "lines",
    "writes",
    "bytes",
    "FLOPs",
    "runs",
    "time",
    "share",
    "lanes",
    "threads",
    "apart because",
)
_CONTEXT_LINES = 2
_STYLE = (
    ".jiffy,.jiffy table{border-collapse:collapse;font:13px sans-serif}.jiffy th{border-bottom:1px solid #888}"
    ".jiffy td,.jiffy th{padding:2px 8px;text-align:left;vertical-align:top}"
    ".jiffy td:nth-child(n+5):not(:last-child){white-space:nowrap}"
    ".jiffy .code td{font-family:monospace;white-space:pre;padding:0 8px}"
)


def _scaled(amount: float, units: tuple[str, ...]) -> str:
    for unit in units:
        if amount < 999.5 or unit is units[-1]:
            break
        amount /= 1000
    return f"{amount:.3g} {unit}".strip()


def _duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("us", "ms", "s"))


def _size(count: int) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB"))


class Report:
    """Print it, show it in a notebook, or `save` it as a page.

    `steps` has everything that runs, in order, and `kernels` leaves out the copies, library calls and callbacks.
    """

    def __init__(self, name: str, trace_seconds: float, measurement: Measurement, boundary_bytes: int) -> None:
        self.name, self.steps = name, measurement.steps
        self.kernels = [step for step in self.steps if step.kind in ("kernel", "blocks")]
        self.trace_seconds, self.compile_seconds = trace_seconds, measurement.compile_seconds
        self.call_seconds = measurement.call_seconds
        self.peak_bytes = boundary_bytes + measurement.temporary_bytes

    def _headline(self) -> str:
        times = map(_duration, (self.trace_seconds, self.compile_seconds, self.call_seconds))
        return "{}: {} kernels; trace {}, compile {}, call {}; peak memory {}".format(
            self.name, len(self.kernels), *times, _size(self.peak_bytes)
        )

    def _cells(self, number: int, step: StepReport) -> list[str]:
        writes = list(dict.fromkeys(step.writes))
        return [
            str(number),
            step.kind,
            " ".join(f"{os.path.basename(file)}:{line}" for file, line in step.places),
            " ".join(writes[:3]) + " ..." * (len(writes) > 3),
            _size(step.bytes_moved),
            _scaled(step.flops, ("", "k", "M", "G")),
            str(step.runs),
            _duration(step.seconds),
            f"{step.seconds / self.call_seconds:.0%}",
            str(step.vector_width),
            str(step.threads),
            step.why_apart,
        ]

    def _rows(self) -> list[list[str]]:
        return [list(_COLUMNS), *(self._cells(number, step) for number, step in enumerate(self.steps))]

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [min(max(map(len, column)), 48) for column in zip(*rows)]
        return "\n".join([self._headline(), *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])

    def _source_html(self) -> str:
        shares: Counter[tuple[str, int]] = Counter()
        for step in self.steps:
            shares.update({place: step.seconds / self.call_seconds / len(step.places) for place in step.places})  # type: ignore[misc]
        near = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
        rows = []
        for file, line in sorted({(file, line + offset) for file, line in shares for offset in near}):
            if text := linecache.getline(file, line):
                share = shares[file, line]
                cells = (f"{os.path.basename(file)}:{line}", f"{share:.0%}" if share else "", text.rstrip())
                shade = f"background:rgba(255,110,0,{0.75 * share**0.5:.2f})"
                rows.append(f'<tr style="{shade}">{"".join(f"<td>{html.escape(cell)}</td>" for cell in cells)}</tr>')
        return f'<p>Each step\'s time, shared equally among its lines:</p><table class="code">{"".join(rows)}</table>'

    def _repr_html_(self) -> str:
        table = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in zip(["th"] + ["td"] * len(self.steps), self._rows())
        )
        headline = f"<p><b>{html.escape(self._headline())}</b></p>"
        return f'<div class="jiffy"><style>{_STYLE}</style>{headline}<table>{table}</table>{self._source_html()}</div>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as a web page."""
        with open(path, "w", encoding="utf-8") as file:
            file.write(
                f'<!doctype html><meta charset="utf-8"><title>{html.escape(self.name)}</title>{self._repr_html_()}'
            )


def explain(fun: Callable[..., Any]) -> Callable[..., Report]:
    """A function that compiles and times `fun` on its arguments, and gives a report on each kernel.

    Pass a jitted function to keep its static arguments. A function with effects is run once, and others several times.
    """
    check_callable(fun, "explain")
    jitted = fun if isinstance(fun, PjitFunction) else PjitFunction(fun)

    @api_boundary
    def report(*args: Any, **kwargs: Any) -> Report:
        if state.trace is not eval_trace:
            raise TypeError(f"{here()}: explain runs the function, so it cannot be used inside a transformation.")
        start = time.perf_counter()
        program = jitted.trace(*args, **kwargs).jaxpr
        trace_seconds = time.perf_counter() - start
        inputs, _ = flatten_arrays(jitted._take_statics(args, kwargs)[:2], "(args, kwargs)")
        # The ranks of a job would not agree on how often to repeat it.
        device, repeat = choose_device(inputs)[0], not has_side_effects(program.effects) and process_count() == 1
        mesh, whole, args_of_whole = execution.mesh_of(program, device), program, inputs
        if mesh is not None and mesh.is_multi_process:
            program, inputs, _ = sharded.own_share(program, mesh, inputs)
        if (device if mesh is None else mesh.home).platform == "gpu":
            measurement = measure_on_gpus(whole, jitted._name, args_of_whole, repeat)
        else:
            measurement = measure(program, jitted._name, [x._value for x in inputs], repeat)
        boundary = sum(aval.size * aval.storage.itemsize for aval in program.in_avals + program.out_avals)
        return Report(jitted._name, trace_seconds, measurement, boundary)

    return report
