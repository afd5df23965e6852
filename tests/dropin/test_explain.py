"""`jiffy.explain`'s figures and its page."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jiffy


def test_a_report_accounts_for_work_memory_and_time():
    def layer(x, w):
        hidden = x @ w
        return lax.fori_loop(0, 7, lambda _, h: h * h, hidden)

    report = jiffy.explain(layer)(jnp.ones((128, 64)), jnp.ones((64, 256)) / 64)
    product = report.kernels[0]
    (step,) = [kernel for kernel in report.kernels if kernel.runs == 7 and kernel.flops]
    assert product.places == ((__file__, layer.__code__.co_firstlineno + 1),) and product.why_apart
    assert product.flops == pytest.approx(2 * 128 * 64 * 256, rel=0.1) and product.vector_width > 1
    assert (step.writes, step.flops, step.bytes_moved) == (("f32[128,256]",), 128 * 256, 2 * 4 * 128 * 256)
    assert sum(step.seconds for step in report.steps) == pytest.approx(report.call_seconds)
    assert report.peak_bytes >= 4 * (128 * 64 + 64 * 256 + 128 * 256)


def test_a_function_with_effects_runs_once():
    seen = []
    jiffy.explain(lambda x: jax.debug.callback(seen.append, x))(1.0)
    assert seen == [1.0]


def test_names_and_source_stay_text_in_the_page(tmp_path):
    def marked_up(x):
        return jnp.exp(x)  # </table><script>é

    marked_up.__name__ = "<script>"
    jiffy.explain(marked_up)(jnp.ones(999)).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "# &lt;/table&gt;&lt;script&gt;é" in page
