"""`explain` and the timeline describe the GPU's kernels."""

import gzip
import json

import numpy as np
from on_any_card import CPU

import jiffy
import jiffy.numpy as jnp
from jiffy import lax

X = np.ones((256, 128), np.float32)


def model(x):
    y = jiffy.nn.softmax(x @ x.T)
    return lax.fori_loop(0, 150, lambda _, z: z[::-1] * 0.5 + 1, y)


def test_explain():
    report = jiffy.explain(model)(X)
    product, softmax, *loop = report.steps
    assert product.kind not in ("kernel", "copy") and product.runs == 1
    assert (softmax.kind, softmax.writes, softmax.threads) == ("kernel", ("f32[256,256]",), 256 * 32)
    assert softmax.places == ((__file__, model.__code__.co_firstlineno + 1),) and softmax.flops > 256 * 256
    assert max(step.runs for step in loop) == 150 and all(step.seconds > 0 for step in report.steps)
    assert max(step.threads for step in jiffy.explain(model)(jiffy.device_put(X, CPU)).steps) < 256 * 32


def test_a_loop_in_one_kernel_is_one_step():
    (step,) = jiffy.explain(lambda x: lax.fori_loop(0, 50, lambda _, y: y * y, x))(jnp.ones(100)).steps
    assert (step.kind, step.runs, step.flops) == ("kernel", 1, 5000)


def test_the_timeline_has_a_row_for_the_card(tmp_path):
    with jiffy.profiler.trace(tmp_path):
        jiffy.jit(model)(X).block_until_ready()
    (path,) = tmp_path.rglob("*.trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    (row,) = (event["tid"] for event in events if event["ph"] == "M" and event["args"]["name"] == "cuda:0")
    kernels = [event for event in events if event["ph"] == "X" and event["tid"] == row]
    assert 100 < len(kernels) < 450 and {event["args"]["function"] for event in kernels} == {"model"}
    assert kernels[1]["name"] == f"kernel test_gpu_timing.py:{model.__code__.co_firstlineno + 1}"
