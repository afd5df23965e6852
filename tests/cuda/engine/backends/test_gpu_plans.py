"""The programs in benchmarks/gpu: their results at small sizes, and their plans at real ones."""

import json
import math
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from library_checks import calls_of, jobs_of, normal

import jiffy
import jiffy.numpy as jnp
from jiffy._engine.backends.cuda.executable import program_and_schedule
from jiffy._engine.backends.cuda.libraries.jobs import Convolve, Gemm
from jiffy._engine.backends.cuda.libraries.solvers import TABULATE
from jiffy._engine.compiler.loops.schedule import Call, all_steps, reads_and_writes

ROOT = Path(__file__).parents[4]
tool = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "gpu_plan.py")))


def workload(name):
    with mock.patch.dict(sys.modules, {"jax": jiffy, "jax.numpy": jnp}):
        return runpy.run_path(str(ROOT / "benchmarks" / "gpu" / f"{name}.py"))


def planned(function, *args):
    return program_and_schedule(jiffy.make_jaxpr(function)(*args), "planned")


SMALL = {
    "batched_regressions": ({"count": 6, "points": 20}, {"cuBLAS", "cuSOLVER"}, 1e-4),
    "resnet_step": ({"widths": (16, 16, 32), "batch": 4, "side": 32}, {"cuDNN"}, 1e-4),
    "wave_3d": ({"side": 24, "steps": 5}, set(), 1e-5),
}
SMALL_GPT = {"layers": 1, "width": 32, "heads": 2, "vocabulary": 64, "batch": 2, "length": 128}


@pytest.mark.parametrize("name", SMALL)
def test_small_sizes_agree_with_the_cpu(name):
    sizes, libraries, tolerance = SMALL[name]
    function, args = workload(name)["build"](**sizes)
    assert {job.library for job in jobs_of(function, *args, tolerance=tolerance, runs=3)} >= libraries


def test_a_small_language_model_agrees_with_the_cpu():
    """From zero moments, a step is the gradient's sign. From these, it is proportional to the gradient."""
    gpt = workload("gpt_bf16_step")
    step, (params, zeros, _, tokens) = gpt["build"](**SMALL_GPT)

    def gradient(params, tokens):
        loss, moved = step(params, zeros, jiffy.tree.map(lambda x: x + 1e-2, zeros), tokens)
        return loss, jiffy.tree.map(jnp.subtract, moved, params)

    assert {job.library for job in jobs_of(gradient, params, tokens, tolerance=gpt["TOLERANCE"])} == {
        "cuBLASLt",
        "cuDNN",
    }


class Shapes:
    """A generator whose numbers take no time to draw, for a program that is never run."""

    integers = np.random.default_rng(0).integers

    def standard_normal(self, shape, dtype):
        return jnp.zeros(shape, dtype)


def at_full_size(name):
    """The arguments are never made either."""
    build, functions = workload(name)["build"], []

    def arguments():
        function, args = build()
        functions.append(function)
        return args

    with mock.patch.object(np.random, "default_rng", lambda seed: Shapes()):
        args = jiffy.eval_shape(arguments)
    return planned(functions[0], *args)


# The libraries' calls, and then the launches, the megabytes moved and the megabytes of temporaries.
FULL = {
    "batched_regressions": ({"cuBLAS": 7, "cuBLASLt": 1, "cuSOLVER": 1}, 35, 586, 103),
    "gpt_bf16_step": ({"cuBLASLt": 147, "cuDNN": 24}, 378, 27_500, 4290),
    "resnet_step": ({"cuBLASLt": 3, "cuDNN": 74}, 507, 5320, 515),
    "wave_3d": ({}, 154, 34_900, 680),
}


@pytest.mark.parametrize("name", FULL)
def test_plans_at_full_size(name):
    (built, schedule), (libraries, *most) = at_full_size(name), FULL[name]
    plan, steps = tool.summary(built), list(all_steps(schedule.steps))
    calls = [step for step in steps if type(step) is Call]
    assert plan["host_visits"] == 0 and Counter(call.primitive.name for call in calls) == libraries
    for found, limit in zip((plan["launches"], plan["bytes_moved"] / 1e6, plan["temporary_bytes"] / 1e6), most):
        assert 0.9 * limit < found <= limit
    jobs, buffers = [call.params["job"] for call in calls], [b for step in steps for b in reads_and_writes(step)[1]]
    if name == "gpt_bf16_step":
        assert {dtype.name for job in jobs if type(job) is Gemm for dtype in job.types} == {"bfloat16"}
        assert not any(b.count == 8 * 12 * 1024 * 1024 for b in buffers)  # The scores.
        assert not any(b.aval.shape == (8, 1024, 3072) and b.aval.dtype == np.float32 for b in buffers if b.aval)
    if name == "resnet_step":  # Nothing is much larger than the first layer's result, as its windows would be.
        largest = max(math.prod(job.shapes[2]) for job in jobs if type(job) is Convolve)
        assert max(b.count for b in buffers) < 1.05 * largest
    if name != "resnet_step" and shutil.which("ptxas"):  # That one takes too long for here: see the tool's --assemble.
        assert [tool.spilled_bytes(built, architecture) for architecture in tool.ARCHITECTURES] == [0, 0, 0]


def test_the_table_of_addresses_assembles():
    if not shutil.which("ptxas"):
        pytest.skip("there is no ptxas")
    assert tool.spilled_bytes(SimpleNamespace(text=lambda: TABULATE), "sm_80") == 0


@pytest.mark.parametrize("shift, axis", [(1, 0), (-3, 1), (5, None)])
def test_a_roll_is_read_in_place(shift, axis):
    def smooth(x):
        return x + jnp.roll(x, shift, axis)

    x = normal(300, 260)
    assert not calls_of(smooth, x, tolerance=0) and tool.summary(planned(smooth, x)[0])["launches"] == 1


def test_what_the_tool_counts():
    def program(x):
        x = jiffy.lax.fori_loop(0, 7, lambda _, y: y @ x, x)
        return jiffy.pure_callback(np.sqrt, x, x)

    plan, size = tool.summary(planned(program, normal(256, 256))[0]), 4 * 256 * 256
    assert plan["host_visits"] == 1 and 7 <= plan["launches"] <= 4 * 7
    assert (7 * 3 + 2) * size <= plan["bytes_moved"] < (7 * 3 + 5) * size


def test_the_command_allocates_and_runs_nothing(tmp_path):
    (path := tmp_path / "vast.py").write_text(
        "import jax, jax.numpy as jnp\n"
        "def build():\n"
        "    return jax.jit(lambda x: (y := jnp.exp(x[:, None] * x)) @ y), (jnp.ones(2**20),)\n"
    )
    done = subprocess.run([sys.executable, "-m", "tools.gpu_plan", path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    plan = {"launches": 2, "bytes_moved": 4 * 2**42 + 2**22, "temporary_bytes": 2**42 + 256, "host_visits": 0}
    assert json.loads(done.stdout.splitlines()[-1]) == plan
