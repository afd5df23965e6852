"""jiffy's share of this machine's measured limits, and its dense workloads beside PyTorch (`pip install torch`).

Each pair is timed in turn in one process, three times, and the best median counts.
"""

import ctypes
import runpy
import statistics
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import jiffy
from jiffy._engine.backends.cpu.native import linking
from jiffy._engine.backends.cpu.native.host import processor
from jiffy._engine.backends.cpu.native.threads import num_threads

# What each workload cannot avoid: floating-point operations, or bytes read and written.
FLOPS = {"matmul": 2 * 2000**3, "chain": 2 * 1000**3, "deep_remat": 150 * 2 * 32 * 1024**2}
BYTES = {"stream": 2 * 4 * 10_000**2}
CHAINS, STEPS = 12, 5_000_000

pool = ThreadPoolExecutor(num_threads())


def multiply_adds():
    """A call that keeps every core's FMA units full, and its operations."""
    lanes = processor().target.vector_bytes // 4
    kind, chains = f"<{lanes} x float>", range(CHAINS)
    text = "\n".join(
        [
            f"define void @spin(ptr %p) {{\nentry:\n%x = load {kind}, ptr %p, align 4\nbr label %loop\nloop:",
            "%i = phi i64 [0, %entry], [%next, %loop]",
            *(f"%a{n} = phi {kind} [splat (float {n}.0), %entry], [%b{n}, %loop]" for n in chains),
            *(f"%b{n} = call {kind} @llvm.fma.v{lanes}f32({kind} %x, {kind} %x, {kind} %a{n})" for n in chains),
            f"%next = add i64 %i, 1\n%more = icmp ult i64 %next, {STEPS}\nbr i1 %more, label %loop, label %done\ndone:",
            *(f"store volatile {kind} %b{n}, ptr %p, align 4" for n in chains),
            "ret void\n}",
        ]
    )
    library = linking.load(text, 2, ["spin"], {})

    def spin(_):
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["spin"])((ctypes.c_float * lanes)())

    return lambda: list(pool.map(spin, range(num_threads()))), 2 * lanes * CHAINS * STEPS * num_threads()


def copying():
    """A call that copies 400 MB with every core, and its bytes read and written."""
    sources, targets = (np.array_split(np.ones(10**8, np.float32), num_threads()) for _ in range(2))
    return lambda: list(pool.map(np.copyto, targets, sources)), 8 * 10**8


def mlp_step(params, velocity, x, labels):
    for w, b in params[:-1]:
        x = F.silu(torch.addmm(b, x, w))
    flat = [p for pair in params for p in pair]
    grads = torch.autograd.grad(F.cross_entropy(torch.addmm(params[-1][1], x, params[-1][0]), labels.long()), flat)
    with torch.no_grad():
        velocity = [torch.add(g, v, alpha=0.9) for v, g in zip((v for pair in velocity for v in pair), grads)]
        return [torch.add(p, v, alpha=-0.01) for p, v in zip(flat, velocity)] + velocity


def transformer_grad(layers, x):
    for p in layers:
        q, k, v = (t.reshape(4, 128, 4, -1).transpose(1, 2) for t in (F.layer_norm(x, (256,)) @ p["qkv"]).chunk(3, -1))
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(x.shape) @ p["out"]
        x = x + F.gelu(F.layer_norm(x, (256,)) @ p["up"], approximate="tanh") @ p["down"]
    return torch.autograd.grad(x.square().mean(), jiffy.tree.leaves(layers))


def conv_grad(kernels, x):
    x = x.permute(0, 3, 1, 2)
    for kernel in kernels:
        x = F.avg_pool2d(F.silu(F.conv2d(x, kernel.permute(3, 2, 0, 1), padding=1)), 2)
    return torch.autograd.grad(x.square().mean(), kernels)


IN_TORCH = {"matmul": lambda a, b: [a @ b]} | {f.__name__: f for f in (mlp_step, transformer_grad, conv_grad)}


def workload(name):
    function, args = runpy.run_path(Path(__file__).with_name("workloads") / f"{name}.py")["build"]()
    return lambda: function(*args), args


def in_turn(*calls):
    def median(call):
        time.sleep(0.3)  # The other side's threads stop spinning.
        return statistics.median(timeit.repeat(call, number=1, repeat=11))

    return map(min, zip(*[list(map(median, calls)) for _ in range(3)]))


def beside_torch(name):
    call, args = workload(name)
    tensors = jiffy.tree.map(lambda x: torch.tensor(np.asarray(x)), args)
    for weight in jiffy.tree.leaves(tensors[0]) * (name != "matmul"):
        weight.requires_grad_()
    for got, wanted in zip(jiffy.tree.leaves(call()), IN_TORCH[name](*tensors), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-3 * float(wanted.abs().max()))
    ours, theirs = in_turn(call, lambda: IN_TORCH[name](*tensors))
    print(f"{name}: jiffy {ours * 1e3:.1f} ms, PyTorch {theirs * 1e3:.1f} ms: {theirs / ours:.2f}x")


if __name__ == "__main__":
    jiffy.install()
    for amounts, (limit, most), unit in ((FLOPS, multiply_adds(), "GFLOP/s"), (BYTES, copying(), "GB/s")):
        for name, amount in amounts.items():
            ours, best = in_turn(workload(name)[0], limit)
            rate, peak = amount / ours / 1e9, most / best / 1e9
            print(f"{name}: {rate:.1f} of {peak:.1f} {unit}: {rate / peak:.0%}")
    for name in IN_TORCH:
        beside_torch(name)
