"""A seeded sample of generated programs. `random_programs.py` runs thousands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import random_calls
import random_refs
from random_programs import check, check_blocks, check_deferred, check_selections, program

import jiffy

HERE = Path(__file__).parent
SEEDS = range(120)


@pytest.mark.parametrize("seed", SEEDS)
def test_jit_agrees_with_eager_mode(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(40))
def test_jit_agrees_with_eager_mode_on_both_sides_of_thresholds(seed):
    check(seed, at_thresholds=True)


@pytest.mark.parametrize("seed", range(52))
def test_jit_agrees_with_eager_mode_in_tiles_tables_and_blocks(seed):
    check_blocks(seed)


@pytest.mark.parametrize("seed", range(24))
def test_eager_mode_agrees_with_itself_deferred_and_fused(seed):
    check_deferred(seed)


@pytest.mark.parametrize("seed", [*range(60), 82, 934])
def test_work_that_is_not_selected_has_no_effect(seed):
    check_selections(seed)


def test_work_that_a_device_does_not_select_has_no_effect():
    done = python("random_programs.py", *"30 --first 100 --kind selections --devices".split())
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore:.* has been compiled")
@pytest.mark.parametrize("seed", range(80))
def test_a_sequence_of_calls_agrees_with_eager_mode(seed):
    random_calls.check(seed)


@pytest.mark.filterwarnings("ignore:.* has been compiled")
@pytest.mark.parametrize("seed", range(60))
def test_refs_agree_with_numpy_arrays_that_are_mutated(seed):
    random_refs.check(seed)


def test_the_sample_has_empty_odd_and_large_arrays():
    sizes = [x.size for seed in SEEDS for x in program(jiffy, seed)[1][0]]
    assert 0 in sizes and any(size > 16 and size % 2 for size in sizes) and max(sizes) > 50_000


@pytest.mark.parametrize("seed", range(200, 212))
def test_jit_agrees_with_jax(seed):
    check(seed, "jax")


def python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], cwd=HERE, env=os.environ | environment, capture_output=True)


@pytest.mark.parametrize("instruction_set", ["native", "avx2"])
@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_programs_stay_between_guard_pages(instruction_set):
    arguments = "30 --first 300 --kind arrays --guarded".split()
    done = python("random_programs.py", *arguments, JIFFY_INSTRUCTION_SET=instruction_set)
    assert done.returncode == 0, done.stdout + done.stderr


OVERRUN = """
import jiffy, numpy as np
from guard_pages import guard_pages
from jiffy._engine.llvm.addressing import MemoryWriter
load = MemoryWriter.load
MemoryWriter.load = lambda self, buffer, at, *rest: load(self, buffer, at + {shift}, *rest)
with guard_pages({flush_with_end}):
    jiffy.jit(lambda x: x + 1)(np.ones(100, np.float32))
"""


@pytest.mark.parametrize("shift, dies", [(0, False), (1, True), (-1, True)])
@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_guard_pages_catch_a_read_one_element_outside(shift, dies):
    status = python("-c", OVERRUN.format(shift=shift, flush_with_end=shift >= 0)).returncode
    assert status < 0 if dies else status == 0
