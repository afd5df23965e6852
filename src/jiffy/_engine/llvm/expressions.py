"""LLVM text for expressions.

Each value is emitted once, in the outermost loop that it does not change with. It is a vector if it changes with
the vector loop, and otherwise a scalar that is broadcast where needed.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from jiffy._engine.base import DType
from jiffy._engine.kernel.expr import Const, Expr, Fold, Parameter, Rarely, Routine, RoutineCall, RoutineResult
from jiffy._engine.kernel.maths.floats import without_fma
from jiffy._engine.llvm.modules import Module

_FLOAT_OPERATIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {
    "lt": ("olt", "slt", "ult"),
    "le": ("ole", "sle", "ule"),
    "eq": ("oeq", "eq", "eq"),
    "ne": ("une", "ne", "ne"),
}
_BY_SIGN = {"div": ("sdiv", "udiv"), "rem": ("srem", "urem"), "shr": ("ashr", "lshr")}
_INTRINSICS = {
    "abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "round_even": "roundeven",
    "fma": "fma", "muladd": "fma", "copysign": "copysign", "count_ones": "ctpop",
    "count_leading_zeros": "ctlz",
}  # fmt: skip
_SCALAR_TYPES = {"?": "i1", "f": "float", "d": "double"}


@cache
def type_of(dtype: DType, width: int = 1) -> str:
    scalar = _SCALAR_TYPES.get(dtype.char) or f"i{8 * dtype.itemsize}"
    return scalar if width == 1 else f"<{width} x {scalar}>"


@cache
def mangled(dtype: DType, width: int) -> str:
    scalar = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_of(dtype)
    return scalar if width == 1 else f"v{width}{scalar}"


def literal(value: Any, dtype: DType, width: int = 1) -> str:
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", value).hex()
    else:
        text = str(bool(value)).lower() if dtype.kind == "b" else str(value)
    return text if width == 1 else f"splat ({type_of(dtype)} {text})"


def lane_list(numbers: Iterable[Any], element: str = "i32") -> str:
    """A typed constant vector."""
    items = [f"{element} {number}" for number in numbers]
    return f"<{len(items)} x {element}> <{', '.join(items)}>"


class Scope:
    """The code of one loop body, or of the function's entry, and the values that it has."""

    __slots__ = ("lines", "values", "block")

    def __init__(self, block: str) -> None:
        self.lines: list[str] = []
        self.values: dict[Any, Any] = {}
        self.block = block  # The label of the block that `lines` ends in.


class ExpressionWriter:
    """Writes one function. `scopes[n]` holds the values whose innermost loop is at depth n - 1."""

    attributes = "nounwind"

    def __init__(self, module: Module, inline_routines: bool = False) -> None:
        self.module, self.inline_routines = module, inline_routines
        self.names = itertools.count()
        self.scopes = [Scope("entry")]
        self.vector_mask, self.width = 0, 1

    def emit(self, scope: Scope, instruction: str) -> str:
        name = f"%v{next(self.names)}"
        scope.lines.append(f"{name} = {instruction}")
        return name

    def label(self) -> str:
        return f"b{next(self.names)}"

    def start_block(self, scope: Scope, label: str) -> None:
        scope.lines.append(f"{label}:")
        scope.block = label

    def seldom(self, scope: Scope, condition: str, aside: str, usual: str) -> None:
        """Branch, and start the block that is seldom taken."""
        self.module.declarations['!0 = !{!"branch_weights", i32 1, i32 10000}'] = None
        scope.lines.append(f"br i1 {condition}, label %{aside}, label %{usual}, !prof !0")
        self.start_block(scope, aside)

    def constant(self, expr: Const, width: int) -> str:
        return literal(expr.value, expr.dtype, width)

    def extent(self, number: int) -> Any:
        """A 64-bit number that may follow from the size of an array, and so may be left until run time."""
        return number

    def value(self, expr: Expr, width: int = 1) -> str:
        """The expression's name, broadcast to `width` if it is a scalar."""
        if type(expr) is Const:
            return self.constant(expr, width)
        scope = self.scopes[expr.loops.bit_length()]
        own_width = self.width if expr.loops & self.vector_mask else 1
        if expr not in scope.values:
            self._emit_with_operands(expr)
        return scope.values[expr] if own_width == width else self.splat(scope, scope.values[expr], expr.dtype, width)

    def _emit_with_operands(self, root: Expr) -> None:
        """By a stack, since an expression may be deeper than Python can recurse."""
        scopes, stack = self.scopes, [(root, iter(() if type(root) is Fold else root.args), list[str]())]
        while stack:
            expr, args, operands = stack[-1]
            width = self.width if expr.loops & self.vector_mask else 1
            for arg in args:
                if type(arg) is not Const and arg not in scopes[arg.loops.bit_length()].values:
                    stack.append((arg, iter(() if type(arg) is Fold else arg.args), []))
                    break
                operands.append(self.value(arg, width))
            else:
                scope = scopes[expr.loops.bit_length()]
                scope.values[expr] = self.operation(expr, operands, width, scope)
                stack.pop()
                if stack:
                    stack[-1][2].append(self.value(expr, self.width if stack[-1][0].loops & self.vector_mask else 1))

    def splat(self, scope: Scope, name: str, dtype: DType, width: int) -> str:
        found = scope.values.get((name, width))
        if found is None:
            vector = type_of(dtype, width)
            first = self.emit(scope, f"insertelement {vector} poison, {type_of(dtype)} {name}, i32 0")
            spread = f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer"
            found = scope.values[name, width] = self.emit(scope, spread)
        return found

    def intrinsic(self, scope: Scope, name: str, returned: str, args: Sequence[tuple[str, Any]]) -> str:
        self.module.declarations[f"declare {returned} @llvm.{name}({', '.join(kind for kind, _ in args)})"] = None
        text = f"call {returned} @llvm.{name}({', '.join(f'{kind} {arg}' for kind, arg in args)})"
        if returned == "void":
            scope.lines.append(text)
            return ""
        return self.emit(scope, text)

    def leaf(self, expr: Expr, width: int, scope: Scope) -> str:
        """A load, an index or a fold, which only a kernel has."""
        raise NotImplementedError

    def operation(self, expr: Expr, args: list[Any], width: int, scope: Scope) -> Any:
        op = expr.op
        if not args:
            return self.leaf(expr, width, scope)
        if type(expr) is RoutineCall:
            return self._call(expr.routine, args, width, scope)
        if type(expr) is RoutineResult:
            return args[0][expr.position]
        if type(expr) is Rarely:
            return self._rarely(expr, args, width, scope)
        if op in ("fma", "muladd") and not self.module.target.has_fma:
            return self.apply([without_fma(expr)], args, width, scope)[0]
        if op == "pair_products":
            return (self._bfloat_products if expr.dtype.kind == "f" else self._pair_products)(args, width, scope)
        dtype = expr.args[0].dtype
        given, is_float = type_of(dtype, width), dtype.kind == "f"
        if op in _INTRINSICS:
            typed = [(given, arg) for arg in args] + [("i1", "false")] * (op == "count_leading_zeros")
            return self.intrinsic(scope, f"{_INTRINSICS[op]}.{mangled(dtype, width)}", given, typed)
        if op == "select":
            chosen = type_of(expr.dtype, width)
            text = f"select {given} {args[0]}, {chosen} {args[1]}, {chosen} {args[2]}"
        elif op in _COMPARISONS:
            predicate = _COMPARISONS[op][0 if is_float else 1 if dtype.kind == "i" else 2]
            text = f"{'fcmp' if is_float else 'icmp'} {predicate} {given} {args[0]}, {args[1]}"
        elif op in ("cast", "bitcast"):
            wanted = type_of(expr.dtype, width)
            if wanted == given:
                return args[0]
            text = f"{_conversion(dtype, expr.dtype) if op == 'cast' else op} {given} {args[0]} to {wanted}"
            if op == "cast" and is_float and expr.dtype.kind != "f":
                text = f"freeze {wanted} {self.emit(scope, text)}"  # Out of range is unspecified, not undefined.
        elif op == "neg":
            text = f"fneg {given} {args[0]}"
        else:
            name = _FLOAT_OPERATIONS[op] if is_float else _BY_SIGN[op][dtype.kind != "i"] if op in _BY_SIGN else op
            text = f"{name} {given} {args[0]}, {args[1]}"
        return self.emit(scope, text)

    def _pair_products(self, args: list[str], width: int, scope: Scope) -> str:
        """In the form that LLVM turns into the processor's instruction for it."""
        words, halves, wide = f"<{width} x i32>", f"<{2 * width} x i16>", f"<{2 * width} x i32>"
        split = [self.emit(scope, f"bitcast {words if width > 1 else 'i32'} {arg} to {halves}") for arg in args]
        a, b = (self.emit(scope, f"sext {halves} {each} to {wide}") for each in split)
        products = self.emit(scope, f"mul nsw {wide} {a}, {b}")
        picks = (lane_list(range(first, 2 * width, 2)) for first in range(2))
        low, high = (self.emit(scope, f"shufflevector {wide} {products}, {wide} poison, {pick}") for pick in picks)
        total = self.emit(scope, f"add {words} {low}, {high}")
        return total if width > 1 else self.emit(scope, f"bitcast {words} {total} to i32")

    def _bfloat_products(self, args: list[str], width: int, scope: Scope) -> str:
        """By AVX-512's instruction, a register at a time."""
        vector, register, total = f"<{width} x float>", "<16 x float>", "poison"
        args = args if width > 1 else [self.emit(scope, f"bitcast float {arg} to {vector}") for arg in args]
        for start in range(0, width, 16):
            picks = lane_list(min(start + lane, width - 1) for lane in range(16))
            parts = [self.emit(scope, f"shufflevector {vector} {arg}, {vector} poison, {picks}") for arg in args]
            pairs = [
                ("<32 x bfloat>", self.emit(scope, f"bitcast {register} {part} to <32 x bfloat>")) for part in parts
            ]
            sums = self.intrinsic(
                scope, "x86.avx512bf16.dpbf16ps.512", register, [(register, "zeroinitializer"), *pairs]
            )
            spread = lane_list((lane - start) % 16 for lane in range(width))
            sums = self.emit(scope, f"shufflevector {register} {sums}, {register} poison, {spread}")
            picks = lane_list(lane + width * (start <= lane < start + 16) for lane in range(width))
            total = self.emit(scope, f"shufflevector {vector} {total}, {vector} {sums}, {picks}")
        return total if width > 1 else self.emit(scope, f"bitcast {vector} {total} to float")

    def apply(self, results: Sequence[Expr], args: Sequence[str], width: int, scope: Scope) -> list[str]:
        """Emit expressions of parameters here, with every value at one width."""
        values: dict[Expr, Any] = {}

        def value(expr: Expr) -> Any:
            if type(expr) is Const:
                return literal(expr.value, expr.dtype, width)
            if type(expr) is Parameter:
                return args[expr.position]
            if expr not in values:
                values[expr] = self.operation(expr, list(map(value, expr.args)), width, scope)
            return values[expr]

        return list(map(value, results))

    def _call(self, routine: Routine, args: list[str], width: int, scope: Scope) -> Any:
        if (self.inline_routines and width > 1) or routine.cost <= 8:
            results = self.apply(routine.results, args, width, scope)
        else:
            types = [type_of(result.dtype, width) for result in routine.results]
            returned = "{" + ", ".join(types) + "}"
            given = [type_of(dtype, width) for dtype in routine.parameter_dtypes]
            if (routine, width) not in self.module.routines:
                self.module.routines[routine, width] = _define_routine(
                    self.routine_writer(), routine, width, given, returned
                )
            typed = ", ".join(f"{kind} {arg}" for kind, arg in zip(given, args))
            both = self.emit(scope, f"call fastcc {returned} {self.module.routines[routine, width]}({typed})")
            results = [self.emit(scope, f"extractvalue {returned} {both}, {n}") for n in range(len(types))]
        return results if routine.several else results[0]

    def routine_writer(self) -> ExpressionWriter:
        return ExpressionWriter(self.module)

    def _rarely(self, expr: Rarely, args: list[str], width: int, scope: Scope) -> str:
        """Branch aside, if any lane needs it, to call a scalar function on each lane."""
        needed, usual, *operands = args
        dtype, vector, scalar = expr.dtype, type_of(expr.dtype, width), type_of(expr.dtype)
        function = (
            f"rare_{expr.function}" if dtype.itemsize == 8 and expr.function not in ("fmod", "fma") else expr.function
        )
        self.module.declarations[f"declare double @{function}({', '.join(['double'] * len(operands))})"] = None
        bits = self.emit(scope, f"bitcast <{width} x i1> {needed} to i{width}") if width > 1 else needed
        any_lane = self.emit(scope, f"icmp ne i{width} {bits}, 0")
        before, slow, done, after = scope.block, self.label(), self.label(), self.label()
        self.seldom(scope, any_lane, slow, after)
        lane = self.emit(scope, f"phi i32 [0, %{before}], [%{slow}.lane, %{slow}]")
        so_far = self.emit(scope, f"phi {vector} [{usual}, %{before}], [%{slow}.value, %{slow}]")
        if width > 1:
            operands = [self.emit(scope, f"extractelement {vector} {x}, i32 {lane}") for x in operands]
        if dtype.itemsize == 4:
            operands = [self.emit(scope, f"fpext float {x} to double") for x in operands]
        exact = self.emit(scope, f"call double @{function}({', '.join(f'double {x}' for x in operands)})")
        exact = self.emit(scope, f"fptrunc double {exact} to float") if dtype.itemsize == 4 else exact
        placed = (
            f"insertelement {vector} {so_far}, {scalar} {exact}, i32 {lane}"
            if width > 1
            else f"freeze {scalar} {exact}"
        )
        scope.lines += [f"%{slow}.value = {placed}", f"%{slow}.lane = add i32 {lane}, 1"]
        more = self.emit(scope, f"icmp ult i32 %{slow}.lane, {width}")
        scope.lines.append(f"br i1 {more}, label %{slow}, label %{done}")
        self.start_block(scope, done)
        mask = type_of(expr.args[0].dtype, width)
        mixed = self.emit(scope, f"select {mask} {needed}, {vector} %{slow}.value, {vector} {usual}")
        scope.lines.append(f"br label %{after}")
        self.start_block(scope, after)
        return self.emit(scope, f"phi {vector} [{usual}, %{before}], [{mixed}, %{done}]")

    def loop(
        self,
        depths: Sequence[int],
        bounds: tuple[Any, Any, int],
        body: Callable[[Any, list[str]], Sequence[str]],
        carried: Sequence[tuple[str, str]] = (),
        may_be_empty: bool = False,
    ) -> Sequence[str]:
        """Emit a loop, as the scope of the loops at `depths`. One that `may_be_empty` carries nothing.

        `body(counter, values)` returns the next values of what is `carried`, given as (type, initial value).
        """
        (start, stop, step), outer, parent = bounds, self.scopes, self.scopes[-1]
        head, after = self.label(), self.label()
        inner = Scope(head)
        self.scopes = outer + [parent] * (depths[0] + 1 - len(outer)) + [inner] * len(depths)
        once = type(start) is int and start + step >= stop
        start = self.extent(start) if type(start) is int and start else start
        stop = self.extent(stop) if type(stop) is int and not once else stop
        names = [initial if once else f"%{head}.{n}" for n, (_, initial) in enumerate(carried)]
        results = body(start if once else f"%{head}.counter", names)
        self.scopes = outer
        runs = may_be_empty and self.emit(parent, f"icmp slt i64 {start}, {stop}")
        parent.lines += [f"br i1 {runs}, label %{head}, label %{after}" if runs else f"br label %{head}", f"{head}:"]
        if once:
            parent.lines += inner.lines
            parent.block = inner.block
            return results
        edges = [("i64", start, f"%{head}.counter", f"%{head}.next")]
        edges += [(kind, initial, name, result) for (kind, initial), name, result in zip(carried, names, results)]
        parent.lines += [f"{name} = phi {t} [{a}, %{parent.block}], [{b}, %{inner.block}]" for t, a, name, b in edges]
        parent.lines += [*inner.lines, *self.advance(f"%{head}.next", f"%{head}.counter", step, inner, bool(carried))]
        more = self.emit(parent, f"icmp slt i64 %{head}.next, {stop}")
        parent.lines.append(f"br i1 {more}, label %{head}, label %{after}")
        self.start_block(parent, after)
        return results

    def advance(self, name: str, counter: str, step: int, body: Scope, carries: bool) -> list[str]:
        """The lines that give a loop's counter its next value."""
        return [f"{name} = add nuw nsw i64 {counter}, {step}"]

    def body_text(self, last: str) -> str:
        return "\n".join(["entry:", *self.scopes[0].lines, last])


def _conversion(old: DType, new: DType) -> str:
    if old.kind == "f":
        if new.kind == "f":
            return "fpext" if new.itemsize > old.itemsize else "fptrunc"
        return "fptosi" if new.kind == "i" else "fptoui"
    if new.kind == "f":
        return "sitofp" if old.kind == "i" else "uitofp"
    return "trunc" if new.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"


def _define_routine(writer: ExpressionWriter, routine: Routine, width: int, given: list[str], returned: str) -> str:
    names, scope, packed = [f"%p{n}" for n in range(len(given))], writer.scopes[0], "poison"
    for n, (name, result) in enumerate(zip(writer.apply(routine.results, names, width, scope), routine.results)):
        packed = writer.emit(scope, f"insertvalue {returned} {packed}, {type_of(result.dtype, width)} {name}, {n}")
    parameters = ", ".join(f"{kind} {name}" for kind, name in zip(given, names))
    signature = f"internal fastcc {returned} {{}}({parameters}) {writer.attributes}"
    return writer.module.define("routine", signature, writer.body_text(f"ret {returned} {packed}"))
