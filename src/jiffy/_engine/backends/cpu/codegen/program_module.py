"""What the writers of one program share.

Code names neither another function nor, where that costs no time, an extent. It reads both from the program's table.
So a function is the same text in any program, and for any batch size or length, and is generated once for them all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.backends.cpu.codegen.efforts import Part, parts_worth_optimising
from jiffy._engine.backends.cpu.codegen.vectorising import VectorPlan
from jiffy._engine.backends.cpu.native.cpu_target import CpuTarget
from jiffy._engine.backends.cpu.native.functions import QUICK, THOROUGH, Function
from jiffy._engine.compiler.loops.schedule import Buffer, Kernel, Schedule, Twin, all_steps
from jiffy._engine.llvm.modules import Module


class Launch(NamedTuple):
    """How to call a kernel. Among its operands, None stands for the `numbers` that it reads at run time."""

    function: Function
    operands: list[Buffer | None]
    numbers: np.ndarray


class ProgramModule(Module):
    """`announce` is told of each function that the table may name, and its length, as soon as it is printed."""

    target: CpuTarget
    announce: Callable[[Function, int], None] | None = None

    def __init__(self, schedule: Schedule, target: CpuTarget) -> None:
        super().__init__(target)
        self.schedule = schedule
        self.table: list[Any] = list(schedule.constants)  # As `Image` describes it.
        self.plans: dict[Kernel, VectorPlan] = {}
        for step in all_steps(schedule.steps):
            if isinstance(step, Kernel) and not step.is_scalar:
                self.plans[step] = self.plans[step.original] if type(step) is Twin else VectorPlan(step, target)
        self.sizes = Counter(plan.size for plan in set(self.plans.values()))
        self.launches: dict[Kernel, Launch] = {}
        self._optimised = parts_worth_optimising(schedule.steps, self.plans)

    def effort(self, part: Part) -> int:
        return THOROUGH if part in self._optimised else QUICK

    def function(self, prefix: str, signature: str, body: str, effort: int) -> Function:
        function = Function(self.define(prefix, signature, body).removeprefix("@"), effort)
        if self.announce:
            self.announce(function, len(body))
        return function

    def text_of(self, names: list[str]) -> str:
        return self.text(f"@{name}" for name in names)
