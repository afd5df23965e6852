"""Which of a program's functions repay LLVM's better code generator. Results have the same bits with either."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from jiffy._engine.backends.cpu.codegen.vectorising import VectorPlan
from jiffy._engine.compiler.loops.schedule import (
    Branch,
    Call,
    Kernel,
    Loop,
    Step,
    Twin,
    all_steps,
    nests_in,
    operation_cost,
)

# In estimated instructions per call.
WORTH_OPTIMISING = 5_000  # Below this a call is mostly dispatch.
WORTH_OPTIMISING_AN_EXPRESSION = 6  # With less for each, the better generator takes over 100,000 calls to pay.
STEP_WORK, CALL_WORK = 10, 100_000
NEGLIGIBLE = 0.005  # The functions that have no more than this share of the time between them.
THREADS_ASSUMED = 8  # What threads share takes less of the time. The real count must not change the code.

Part = Kernel | None  # None is the code that runs the kernels, which has the scalar ones inside it.


def scalar_work(kernel: Kernel) -> int:
    return sum(operation_cost(expr) for nest in nests_in(kernel.body) for expr in nest.exprs)


def _is_worth_optimising(steps: Sequence[Step], plans: Mapping[Kernel, VectorPlan]) -> bool:
    work, expressions = 0.0, 0
    for step in all_steps(steps):
        if type(step) is Loop and step.trips is None:
            return True
        if isinstance(step, Kernel):
            work += step.runs * (plans[step].work if step in plans else scalar_work(step))
            sizes = [] if type(step) is Twin else [len(nest.exprs) for nest in nests_in(step.body)]
            expressions += STEP_WORK + sum(sizes)
        work += CALL_WORK * (type(step) is Call)
    return work >= max(WORTH_OPTIMISING, WORTH_OPTIMISING_AN_EXPRESSION * expressions)


def _telling_parts(steps: Sequence[Step], plans: Mapping[Kernel, VectorPlan]) -> set[Part]:
    """A branch, or a loop of unknown length, may take all of the time or none. So each is judged by itself."""
    times: dict[Part, float] = defaultdict(float)
    telling: set[Part] = set()

    def add(steps: Sequence[Step], runs: float) -> None:
        for step in steps:
            times[None] += runs * STEP_WORK
            if type(step) is Loop and step.trips is not None:
                add(step.test + step.body, runs * step.trips / (min(step.trips, THREADS_ASSUMED) if step.tasks else 1))
            elif type(step) is Loop or type(step) is Branch:
                for inner in [step.test + step.body] if type(step) is Loop else step.branches:
                    telling.update(_telling_parts(inner, plans))
            elif isinstance(step, Kernel) and (plan := plans.get(step)):
                times[plan.kernel] += runs * plan.work / min(max(plan.shares, 1), THREADS_ASSUMED)
            elif isinstance(step, Kernel):
                times[None] += runs * scalar_work(step)

    add(steps, 1)
    spare = NEGLIGIBLE * sum(times.values())
    for part in sorted(times, key=times.__getitem__):
        if (spare := spare - times[part]) < 0:
            telling.add(part)
    return telling


def parts_worth_optimising(steps: Sequence[Step], plans: Mapping[Kernel, VectorPlan]) -> set[Part]:
    return _telling_parts(steps, plans) if _is_worth_optimising(steps, plans) else set()
