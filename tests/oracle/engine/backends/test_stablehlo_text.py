"""`lower().as_text()`, checked by MLIR's own parser and verifier."""

import functools
import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import stablehlo

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

ROOT = Path(__file__).parents[4]
ON_THE_HOST = re.findall(
    r"^\| `(\w+)` \|", (ROOT / "docs/stablehlo.md").read_text().partition("\n## What has no")[2], re.M
)


def verified(text):
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    with ir.Context() as context:
        context.append_dialect_registry(registry)
        stablehlo.register_dialect(context)
        module = ir.Module.parse(text)
        assert module.operation.verify()
        return module.operation.get_asm(enable_debug_info=True)


def test_every_primitive_prints_or_is_on_the_page(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/oracle/engine/primitives")
    importlib.import_module("jiffy._engine.primitives.basic.threefry")
    table, refused = importlib.import_module("test_primitive_table"), set()
    for row in table.ROWS:
        # Special functions are long formulas of the primitives in the other rows.
        if row.domain == (0.5, 3.0) and not row.in_jax:
            continue
        with jiffy.enable_x64(True):
            values = table.arguments(row, table.DTYPES[row.kinds[-1]][0])
            try:
                verified(jiffy.jit(functools.partial(row.function, jiffy)).lower(*values).as_text())
            except NotImplementedError as error:
                assert f"{row.primitive} has no StableHLO form" in str(error)
                refused.add(row.primitive)
    assert refused == set(ON_THE_HOST) - {"check", "tridiagonal_solve"}


def test_control_flow_stays_control_flow():
    def model(x, n):
        x = lax.scan(lambda c, row: (lax.cond(row[0] > 0, jnp.sin, jnp.cos, c), c), x[0], x)[1]
        return lax.fori_loop(0, n, lambda _, v: v * 2, x)

    text = verified(jiffy.jit(model).lower(np.ones((1000, 3), np.float32), 4).as_text())
    assert [text.count(f"stablehlo.{op}") for op in ("while", "case", "sine", "optimization_barrier")] == [2, 1, 1, 0]
    assert "@main(%arg0: tensor<1000x3xf32>" in text


def test_names_and_file_names_stay_text():
    namespace, file = {}, 'a"b\\\né.py'
    exec(compile("def double(x):\n    return x + x", file, "exec"), namespace)
    namespace["double"].__name__ = '} "\n@main é'
    lowered = jiffy.jit(namespace["double"]).lower(1.0)
    assert r'"a\22b\\\0A\C3\A9.py":2:0' in verified(lowered.as_text(debug_info=True))
    assert "loc(" not in lowered.as_text()


def test_a_refusal_names_the_users_line():
    lowered = jiffy.jit(lambda x: jiffy.debug.print("{}", x)).lower(1.0)
    with pytest.raises(NotImplementedError, match=r"test_stablehlo_text.py:\d+: debug_callback has no StableHLO form"):
        lowered.as_text()


def test_dialects():
    lowered = jiffy.jit(jnp.sin).lower(np.ones(100, np.float32))
    assert lowered.as_text("stablehlo") == lowered.as_text()
    assert lowered.as_text("schedule").startswith("kernel reading")


def test_printing_needs_no_jaxlib():
    program = "import sys; sys.modules['jaxlib'] = None; import jiffy; print(jiffy.jit(abs).lower(1.0).as_text())"
    assert "stablehlo.abs" in subprocess.check_output([sys.executable, "-c", program], text=True)
