"""LLVM text for huge angles and remainders, which kernels branch aside for.

A GPU has no C library to call. On the CPU, glibc's float64 cosine is 8 ulps out at the angle nearest to a zero.
"""

from __future__ import annotations

import math
from functools import cache

from jiffy._engine.base.dtypes import float64
from jiffy._engine.llvm.expressions import literal

_WORDS = 20  # Of 1 / (2 pi), after one word of zeros: enough for the largest exponent and 192 bits more.

# Exact: it subtracts y times powers of two, largest first.
_FMOD = """
define internal double @rare_fmod(double %x, double %y) noinline #0 {
entry:
  %a = call double @llvm.fabs.f64(double %x)
  %b = call double @llvm.fabs.f64(double %y)
  %is_finite = fcmp olt double %a, 0x7FF0000000000000
  %is_divisor = fcmp ogt double %b, 0.0
  %is_defined = and i1 %is_finite, %is_divisor
  br i1 %is_defined, label %grow, label %undefined
undefined:
  ret double 0x7FF8000000000000
grow:
  %largest = phi double [%b, %entry], [%doubled, %grow]
  %doubled = fadd double %largest, %largest
  %fits = fcmp ole double %doubled, %a
  br i1 %fits, label %grow, label %shrink
shrink:
  %part = phi double [%largest, %grow], [%half, %shrink]
  %rest = phi double [%a, %grow], [%left, %shrink]
  %less = fsub double %rest, %part
  %goes = fcmp oge double %rest, %part
  %left = select i1 %goes, double %less, double %rest
  %half = fmul double %part, 0.5
  %more = fcmp ogt double %part, %b
  br i1 %more, label %shrink, label %done
done:
  %result = call double @llvm.copysign.f64(double %left, double %x)
  ret double %result
}"""

# sin(|x| + quarters * pi / 2) for |x| >= 1. The whole turns drop out of an integer product (Payne and Hanek, 1983).
# The CPU passes every lane of a vector, so a smaller x must be safe, though its result is unused.
_TURNED_SINE = """
define internal double @turned_sine(double %x, i64 %quarters) noinline #0 {{
  %bits = bitcast double %x to i64
  %high_bits = lshr i64 %bits, 52
  %exponent = and i64 %high_bits, 2047
  %fraction = and i64 %bits, 4503599627370495
  %mantissa = or i64 %fraction, 4503599627370496
  %first_bit = call i64 @llvm.usub.sat.i64(i64 %exponent, i64 1011)
  %first_word = lshr i64 %first_bit, 6
  %shift = and i64 %first_bit, 63
  %at0 = getelementptr i64, ptr addrspace(1) @turns_per_radian, i64 %first_word
  %word0 = load i64, ptr addrspace(1) %at0
  %window0 = add i192 0, 0
{window}
  %wide = zext i64 %mantissa to i192
  %turns = mul i192 %wide, %window3
  %rounded = add i192 %turns, {eighth}
  %top = lshr i192 %rounded, 190
  %nearest = trunc i192 %top to i64
  %quadrant = add i64 %nearest, %quarters
  %signed = shl i192 %turns, 2
  %is_behind = icmp slt i192 %signed, 0
  %negated = sub i192 0, %signed
  %size = select i1 %is_behind, i192 %negated, i192 %signed
  %upper = lshr i192 %size, 128
  %middle = lshr i192 %size, 64
  %upper.word = trunc i192 %upper to i64
  %middle.word = trunc i192 %middle to i64
  %upper.real = uitofp i64 %upper.word to double
  %middle.real = uitofp i64 %middle.word to double
  %small = fmul double %middle.real, {middle_unit}
  %r = call double @llvm.fma.f64(double %upper.real, double {upper_unit}, double %small)
  %z = fmul double %r, %r
{series}
  %sine = fmul double %r, %sine0
  %minus_sine = fneg double %sine
  %along = select i1 %is_behind, double %minus_sine, double %sine
  %is_odd = trunc i64 %quadrant to i1
  %value = select i1 %is_odd, double %cosine0, double %along
  %half_turns = lshr i64 %quadrant, 1
  %is_opposite = trunc i64 %half_turns to i1
  %opposite = fneg double %value
  %finite = select i1 %is_opposite, double %opposite, double %value
  %is_finite = icmp ne i64 %exponent, 2047
  %result = select i1 %is_finite, double %finite, double 0x7FF8000000000000
  ret double %result
}}"""

_WINDOW_WORD = """  %at{n} = getelementptr i64, ptr addrspace(1) %at0, i64 {n}
  %word{n} = load i64, ptr addrspace(1) %at{n}
  %part{n} = call i64 @llvm.fshl.i64(i64 %word{before}, i64 %word{n}, i64 %shift)
  %part{n}.wide = zext i64 %part{n} to i192
  %raised{n} = shl i192 %window{before}, 64
  %window{n} = or i192 %raised{n}, %part{n}.wide"""

CIRCULAR = {
    "sin": """%size = call double @turned_sine(double %x, i64 0)
  %sign = call double @llvm.copysign.f64(double 1.0, double %x)
  %result = fmul double %size, %sign""",
    "cos": "%result = call double @turned_sine(double %x, i64 1)",
    "tan": """%sine = call double @rare_sin(double %x)
  %cosine = call double @rare_cos(double %x)
  %result = fdiv double %sine, %cosine""",
}


def _turns_per_radian() -> list[int]:
    """The words of 1 / (2 pi), most significant first, by Machin's formula."""
    one = 1 << 64 * (_WORDS + 2)

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // (n ** (2 * k + 1) * (2 * k + 1))) for k in range(64 * (_WORDS + 2) // 4))

    bits = (one << 64 * _WORDS) // (32 * arctan_of_inverse(5) - 8 * arctan_of_inverse(239))
    return [bits >> 64 * n & 2**64 - 1 for n in range(_WORDS, -1, -1)]


def _taylor(name: str, first_power: int) -> str:
    terms = [literal((-1) ** k / math.factorial(2 * k + first_power), float64) for k in range(10)]
    steps = [
        f"  %{name}{k} = call double @llvm.fma.f64(double %{name}{k + 1}, double %z, double {terms[k]})"
        for k in range(8, -1, -1)
    ]
    return "\n".join([f"  %{name}9 = fadd double {terms[9]}, 0.0", *steps])


@cache
def definitions(function: str) -> list[str]:
    """What a module needs in order to call `@rare_<function>`."""
    if function == "fmod":
        return [_FMOD]
    words = ", ".join(f"i64 {word}" for word in _turns_per_radian())
    turned_sine = _TURNED_SINE.format(
        window="\n".join(_WINDOW_WORD.format(n=n, before=n - 1) for n in (1, 2, 3)),
        eighth=2**189,
        upper_unit=literal(math.pi / 2 * 2.0**-64, float64),
        middle_unit=literal(math.pi / 2 * 2.0**-128, float64),
        series=f"{_taylor('sine', 1)}\n{_taylor('cosine', 0)}",
    )
    return [
        f"@turns_per_radian = internal addrspace(1) constant [{_WORDS + 1} x i64] [{words}]",
        turned_sine,
        *(
            f"define internal double @rare_{name}(double %x) #0 {{\n  {CIRCULAR[name]}\n  ret double %result\n}}"
            for name in (CIRCULAR if function == "tan" else [function])
        ),
    ]
