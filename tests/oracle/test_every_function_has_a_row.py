"""No public function of the array libraries goes without a row in one of the tables."""

import importlib
import inspect
import pkgutil
import typing
from pathlib import Path

import pytest

import jiffy

ORACLE = Path(__file__).parent
PACKAGES = "numpy lax random nn scipy image ops tree tree_util flatten_util dtypes experimental.ode".split()


def public_modules(path):
    yield path
    for child in pkgutil.iter_modules(getattr(importlib.import_module(f"jiffy.{path}"), "__path__", ())):
        if not child.name.startswith("_"):
            yield from public_modules(f"{path}.{child.name}")


def public_functions(path):
    module = importlib.import_module(f"jiffy.{path}")
    for name in getattr(module, "__all__", None) or dir(module):
        value = getattr(module, name)
        is_type = inspect.isclass(value) or typing.get_origin(value) or isinstance(value, typing.NewType)
        if callable(value) and not (name.startswith("_") or is_type):
            yield path, name


class Recorder:
    """Stands for a package in rows that are written as programs, and notes which functions they take from it."""

    def __init__(self, module, used):
        self._module, self._used = module, used

    def __getattr__(self, name):
        value = getattr(self._module, name)
        self._used.add((self._module.__name__.removeprefix("jiffy."), name))
        return Recorder(value, self._used) if inspect.ismodule(value) else value


def rows_of_lax():
    used, load = set(), importlib.import_module
    package, primitives = Recorder(jiffy, used), load("test_primitive_table")
    with jiffy.enable_x64(True):
        for row in primitives.ROWS:
            arrays = primitives.arguments(row, primitives.DTYPES[row.kinds[-1]][0])
            jiffy.make_jaxpr(lambda *xs, row=row: row.function(package, *xs), axis_env=[("i", 3)])(*arrays)
    for function, *arrays in load("test_lax_against_jax").CASES.values():
        jiffy.eval_shape(lambda *xs, function=function: function(package, *xs), *arrays)
    return {(module, name) for module, name in used if module == "lax"}


def rows_by_name():
    load = importlib.import_module
    for table in ("extras_rows", "linalg_rows", "remaining_rows"):
        yield from ((row.module, row.name) for row in load(table).ROWS)
    yield from (("numpy", row.name) for row in load("test_numpy_core_table").ROWS)
    yield from (("scipy.special", row.name) for row in load("special_rows").ROWS)
    yield from (("random", row.values[0]) for row in load("test_random_streams").ROWS)
    yield from ((f"scipy.stats.{module}", name) for module, name in load("test_scipy_stats").FUNCTIONS)
    yield "lax", "ragged_all_to_all"  # JAX cannot run it on a CPU, so test_tokens_and_ragged.py has a loop to compare.
    yield "nn", "get_scaled_dot_general_config"  # Likewise, in test_quantised_products.py.
    nn = load("test_nn")
    yield from (("nn", name) for name in (*nn.ACTIVATIONS, *(row[0] for row in nn.CALLS)))
    yield from (("nn.initializers", row[0]) for row in nn.INITIALIZERS)


@pytest.fixture
def tables_on_the_path(monkeypatch):
    for folder in ("engine/primitives", "lax", "nn", "numpy", "numpy/linalg", "random", "scipy"):
        monkeypatch.syspath_prepend(ORACLE / folder)


def test_every_public_function_has_a_row(tables_on_the_path):
    public = {each for package in PACKAGES for module in public_modules(package) for each in public_functions(module)}
    assert {("lax", "scan"), ("scipy.stats.norm", "cdf"), ("scipy.sparse.linalg", "cg")} < public
    assert sorted(public - rows_of_lax() - set(rows_by_name())) == []
