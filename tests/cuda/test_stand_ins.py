"""The simulator's stand-ins have the real libraries' signatures and constants. This needs those, but no card."""

import importlib
import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

CUPY = """
    cuda.Stream cuda.Stream.wait_event cuda.Stream.begin_capture cuda.Stream.end_capture cuda.Stream.synchronize
    cuda.Graph.launch cuda.Event cuda.Event.record cuda.Event.synchronize cuda.get_elapsed_time cuda.Module.load
    cuda.Module.get_function cuda.UnownedMemory cuda.MemoryPointer cuda.using_allocator cuda.alloc from_dlpack
""".split()


@pytest.fixture(autouse=True)
def the_simulator_can_be_imported_beside_a_card(monkeypatch):
    """Its modules, that is. Importing the package would try to take the place of the card."""
    from jiffy._engine.runtime.placing import backends

    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "simulator")
    monkeypatch.setattr(backends, "register_backend", lambda *_: None)


def both(real, stand_in):
    return pytest.importorskip(real, exc_type=ImportError), importlib.import_module(f"gpu_simulator.{stand_in}")


def parameters(function):
    """A compiled function's are the last words of the declarations that start its docstring."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        text = re.sub(r"\[.*?\](?=[,)])", "", function.__doc__.strip().partition("\n")[0])
        declarations = re.search(r"\((.*)\)", text)[1].split(",")
        names = [re.split("[:=]", each)[0].split()[-1] for each in declarations if each.strip(" *")]
    return [name for name in names if name != "self"]


def check_members(real, stand_in, names):
    for name in names:
        theirs, ours = (reduce(getattr, name.split("."), module) for module in (real, stand_in))
        if isinstance(ours, int):
            assert ours == theirs, name
        else:
            assert parameters(ours) == parameters(theirs), name


def test_cupy():
    real, stand_in = both("cupy", "cupy")
    of_runtime = [f"cuda.runtime.{name}" for name in vars(stand_in.runtime) if name[0].islower()]
    check_members(real, stand_in, CUPY + of_runtime)


def test_nccl():
    real, stand_in = both("cupy_backends.cuda.libs.nccl", "nccl")
    methods = [f"NcclCommunicator.{name}" for name in vars(stand_in.NcclCommunicator) if name[0].islower()]
    constants = [name for name in vars(stand_in) if name.startswith("NCCL_")]
    check_members(real, stand_in, ["NcclCommunicator", "groupStart", "groupEnd", "get_unique_id", *methods, *constants])


def test_the_driver():
    real, stand_in = both("cuda.bindings.driver", "driver")
    changed = {"cuGraphAddNode", "cuStreamUpdateCaptureDependencies"} if real.CUDA_VERSION < 13000 else set()
    for name in changed:
        ours = [each for each in parameters(getattr(stand_in, name)) if each != "dependencyData"]
        assert ours == parameters(getattr(real, name))
    functions = {name for name in vars(stand_in) if re.match("cu[A-Z]", name)} - changed
    enums = {name: value for name, value in vars(stand_in).items() if hasattr(value, "__members__")}
    check_members(real, stand_in, [*functions, *(f"{name}.{each.name}" for name in enums for each in enums[name])])
