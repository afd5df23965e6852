"""Every scalar operation of the kernel language, against NumPy bit for bit."""

import itertools
from fractions import Fraction
from typing import Any

import cupy
import numpy as np

from jiffy._engine.llvm.rare_maths import definitions

from .checks import probe, require, require_equal
from .ptx import apply, elementwise_ir, evaluate, ir_type, load, to_ptx

FLOATS = [np.dtype(code) for code in ("f4", "f8")]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
RANDOM_SAMPLES = 4000


def samples(dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of edge values, then random pairs. No sum, product or quotient of them is subnormal."""
    random = np.random.default_rng(0)
    if dtype.kind == "f":
        edges = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 8388609.0, 1e18, np.inf, -np.inf, np.nan]
        rest = random.normal(size=(2, RANDOM_SAMPLES)) * 10.0 ** random.integers(-6, 7, (2, RANDOM_SAMPLES))
    else:
        limits = np.iinfo(dtype)
        edges = [0, 1, 2, 7, limits.max, limits.min, limits.min + 1, *([-1, -7] if limits.min else [])]
        rest = random.integers(limits.min, limits.max, (2, RANDOM_SAMPLES), dtype)
        rest >>= random.integers(0, limits.bits, rest.shape, dtype)
    a, b = np.hstack([np.array(list(itertools.product(edges, edges)), dtype).T, rest.astype(dtype)])
    return a, b


def check(body: str, expected: np.ndarray, *operands: np.ndarray) -> None:
    """In `body`, T is the first operand's type and S is its suffix in an intrinsic's name."""
    dtype = operands[0].dtype
    body = body.replace("T", ir_type(dtype)).replace("S", f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}")
    require_equal(evaluate(body, expected.dtype, *operands), expected, f"{dtype}: {body}")


def _check_comparisons(predicates: dict[str, Any], a: np.ndarray, b: np.ndarray) -> None:
    for predicate, function in predicates.items():
        check(f"%p = {predicate} T %a, %b\n%r = select i1 %p, T %a, T %b", np.where(function(a, b), a, b), a, b)


@probe
@np.errstate(all="ignore")
def floats() -> str:
    binary = {"fadd": np.add, "fsub": np.subtract, "fmul": np.multiply, "fdiv": np.divide}
    unary = dict(sqrt=np.sqrt, floor=np.floor, ceil=np.ceil, trunc=np.trunc, roundeven=np.rint, fabs=np.abs)
    comparisons = {"fcmp olt": np.less, "fcmp ole": np.less_equal, "fcmp oeq": np.equal, "fcmp une": np.not_equal}
    for dtype in FLOATS:
        a, b = samples(dtype)
        for name, function in binary.items():
            check(f"%r = {name} T %a, %b", function(a, b), a, b)
        for name, function in unary.items():
            check(f"%r = call T @llvm.{name}.S(T %a)", function(a), a)
        check("%r = fneg T %a", -a, a)
        check("%r = call T @llvm.copysign.S(T %a, T %b)", np.copysign(a, b), a, b)
        _check_comparisons(comparisons, a, b)
    return f"{', '.join([*binary, *unary])}, fneg, copysign, fcmp and select are exact in float32 and float64"


@probe
def fused_multiply_add() -> str:
    for dtype in FLOATS:
        a, b = np.random.default_rng(0).uniform(1, 2, (2, 1000)).astype(dtype)
        c = -(a * b)
        # What the product lost to rounding, which a float holds exactly.
        lost = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a.tolist(), b.tolist(), c.tolist())]
        check("%r = call T @llvm.fma.S(T %a, T %b, T %c)", np.array(lost, float).astype(dtype), a, b, c)
        check("%m = fmul T %a, %b\n%r = fadd T %m, %c", np.zeros_like(a), a, b, c)
    return "llvm.fma rounds once; neither LLVM nor the driver contracts fmul and fadd"


@probe
def integers() -> str:
    binary = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "xor": np.bitwise_xor}
    binary |= {"and": np.bitwise_and, "or": np.bitwise_or}
    for dtype in INTEGERS:
        a, b = samples(dtype)
        bits, sign = 8 * dtype.itemsize, "s" if dtype.kind == "i" else "u"
        for name, function in binary.items():
            check(f"%r = {name} T %a, %b", function(a, b), a, b)
        divisor = np.where((b == 0) | ((b == -1) & (a == np.iinfo(dtype).min)), 1, b)
        rest = np.fmod(a, divisor)
        check(f"%r = {sign}rem T %a, %b", rest, a, divisor)
        check(f"%r = {sign}div T %a, %b", (a - rest) // divisor, a, divisor)
        check(f"%r = {sign}div T %a, 7", (a - np.fmod(a, 7)) // 7, a)
        count = b & (bits - 1)
        check("%r = shl T %a, %b", a << count, a, count)
        check(f"%r = {'ashr' if sign == 's' else 'lshr'} T %a, %b", a >> count, a, count)
        words = [x % 2**bits for x in a.tolist()]
        check("%r = call T @llvm.ctpop.S(T %a)", np.array([x.bit_count() for x in words], dtype), a)
        check("%r = call T @llvm.ctlz.S(T %a, i1 false)", np.array([bits - x.bit_length() for x in words], dtype), a)
        _check_comparisons({f"icmp {sign}lt": np.less, "icmp eq": np.equal}, a, b)
    return "wrapping arithmetic, logic, division, shifts, ctpop, ctlz, icmp and select are exact at 8 to 64 bits"


@probe
def booleans() -> str:
    a, b, c = np.array(list(itertools.product((0, 1), repeat=3)), np.uint8).T.copy()
    bits = "%x = icmp ne i8 %a, 0\n%y = icmp ne i8 %b, 0\n%z = icmp ne i8 %c, 0\n"
    table = {"select i1 %x, i1 %y, i1 %z": np.where(a, b, c), "icmp ult i1 %x, %y": a < b, "icmp eq i1 %x, %y": a == b}
    table |= {"and i1 %x, %y": a & b, "or i1 %x, %y": a | b, "xor i1 %x, %y": a ^ b}
    for operation, expected in table.items():
        check(f"{bits}%p = {operation}\n%r = zext i1 %p to i8", expected.astype(np.uint8), a, b, c)
    check(f"{bits}%r = uitofp i1 %x to float", a.astype(np.float32), a, b, c)
    return "select, comparison and logic on i1, and its casts, are right"


def _cast_instruction(source: Any, target: Any) -> str:
    wider = target.itemsize > source.itemsize
    if source.kind == "f":
        return {"f": "fpext" if wider else "fptrunc", "i": "fptosi", "u": "fptoui"}[target.kind]
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    return {"i": "sext", "u": "zext"}[source.kind] if wider else "trunc"


@probe
def casts() -> str:
    pairs = [(s, t) for s, t in itertools.product(FLOATS + INTEGERS, repeat=2) if ir_type(s) != ir_type(t)]
    for source, target in pairs:
        a = samples(source)[0]
        if source.kind == "f" and target.kind != "f":  # The kernel language leaves the other values unspecified.
            a = a[(a > float(np.iinfo(target).min)) & (a < float(np.iinfo(target).max))]
        check(f"%r = {_cast_instruction(source, target)} T %a to {ir_type(target)}", a.astype(target), a)
    for dtype in FLOATS:
        a = samples(dtype)[0]
        check(f"%r = bitcast T %a to i{8 * dtype.itemsize}", a.view(f"u{dtype.itemsize}"), a)
    return f"{len(pairs)} casts between register types, and bitcasts, are exact"


@probe
@np.errstate(over="ignore")
def narrow_floats() -> str:
    words = np.arange(2**16, dtype=np.uint16)
    check("%h = bitcast i16 %a to half\n%r = fpext half %h to float", words.view("f2").astype("f4"), words)
    for dtype in FLOATS:
        a = samples(dtype)[0]
        a = a[~np.isnan(a)]
        check("%h = fptrunc T %a to half\n%r = bitcast half %h to i16", a.astype("f2").view("u2"), a)
    a = a.astype("f4")
    nearest_even = (a.view("u4") + 0x7FFF + (a.view("u4") >> 16 & 1)) >> 16
    check("%h = fptrunc T %a to bfloat\n%r = bitcast bfloat %h to i16", nearest_even.astype("u2"), a)
    return "LLVM's own casts to and from half, and from float to bfloat, need no library and are exact"


@probe
def flush_to_zero() -> str:
    halve = "%r = fmul T %a, 0.5"
    single, double = (np.array([1, -1], dtype) * np.finfo(dtype).tiny for dtype in FLOATS)
    check(halve, single * 0, single)
    check(halve, double / 2, double)
    check("%p = fcmp oeq T %a, 0.0\n%r = zext i1 %p to i8", np.ones(2, "u1"), single / 2)
    plain = to_ptx(elementwise_ir("%r = fmul float %a, 0.5", "f4", ["f4"]).replace(" #0", ""))
    require_equal(apply(load(plain.encode()), "f4", single), single / 2, "without the attribute")
    return "the attribute flushes float32 results and operands, keeping the sign; float64 keeps its subnormals"


def _any_doubles() -> tuple[np.ndarray, np.ndarray]:
    patterns = np.random.default_rng(0).integers(0, 2**64, (2, RANDOM_SAMPLES), np.uint64).view("f8")
    a, b = np.hstack([samples(FLOATS[1]), patterns, [[1e308, 1.0], [5e-324, 1.5e-323]]])
    return a, b


@probe
@np.errstate(all="ignore")
def rarely_in_ir() -> str:
    a, b = _any_doubles()
    found = evaluate("%r = call double @rare_fmod(double %a, double %b)", "f8", a, b, extra=definitions("fmod")[0])
    require_equal(found, np.fmod(a, b), "fmod in IR")
    defined = np.isfinite(found)
    wrong = np.sum((evaluate("%r = frem double %a, %b", "f8", a, b) != found)[defined])
    require(wrong, "frem was exact")
    return f"fmod written in IR is exact over all exponents; LLVM's frem is wrong in {wrong} of {defined.sum()} cases"


@probe
@np.errstate(all="ignore")
def rarely_by_linking() -> str:
    """NVIDIA's own math library, compiled by NVRTC (which CuPy needs anyway) and linked by the driver."""
    calls = {"fmod": "fmod(x, y)", "sin": "sin(x)", "cos": "cos(x)", "tan": "tan(x)"}
    wrapper = 'extern "C" __device__ double rare_{}(double x, double y) {{ return {}; }}\n'
    program = cupy.cuda.nvrtc.createProgram("".join(wrapper.format(*call) for call in calls.items()), "rare.cu", [], [])
    cupy.cuda.nvrtc.compileProgram(program, ["--gpu-architecture=compute_80", "--relocatable-device-code=true"])
    library = cupy.cuda.nvrtc.getPTX(program)
    a, b = _any_doubles()
    a, b = a[np.isfinite(a)], b[np.isfinite(a)]
    for name in calls:
        body, declaration = f"%r = call double @rare_{name}(double %a, double %b)", f"declare double @rare_{name}"
        linker = cupy.cuda.function.LinkState()
        linker.add_ptr_data(
            to_ptx(elementwise_ir(body, "f8", ["f8"] * 2, f"{declaration}(double, double)")).encode(), "k"
        )
        linker.add_ptr_data(library, "rare")
        found = apply(load(linker.complete()), "f8", a, b)
        if name == "fmod":
            require_equal(found, np.fmod(a, b), name)
        else:
            expected = getattr(np, name)(a)
            ulps = np.max(np.abs(found - expected) / np.spacing(np.abs(expected)))
            require(ulps <= 3, f"{name} is {ulps} ulps from NumPy's")
    return "linked from NVRTC's PTX, fmod is exact, and sin, cos and tan are within 3 ulps of NumPy at any exponent"
