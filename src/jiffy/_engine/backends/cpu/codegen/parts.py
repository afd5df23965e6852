"""Cutting a long program into several functions, because LLVM's time grows faster than the length of one.

Stack slots are handed out by name before it is known which function will use them. One that a single function uses is
that function's own, and so can live in registers. The others are in a frame that all the functions share.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from jiffy._engine.backends.cpu.codegen.program_module import ProgramModule
from jiffy._engine.backends.cpu.native.functions import Function
from jiffy._engine.base import round_up

LONGEST_UNCUT = 2000  # In lines. A loop with a shorter body keeps its values in registers.
FIRST_TABLE_ENTRY = 2  # The runtime has the first two.
PART_LINES = 400  # LLVM's schedulers take time in the square of a block's loads and stores.
# The generic model has no second scheduler after register allocation, which would take most of a part's time.
_ATTRIBUTES = '"tune-cpu"="generic"'
_SLOT = re.compile(r"%slot\d+\b")
_SHARED = "ptr %arrays, ptr %table, ptr %arena, ptr %scratch, ptr %buffers, ptr %budget, ptr %frame"


class Parts:
    def __init__(self, module: ProgramModule) -> None:
        self.module = module
        self.slots: dict[str, tuple[str, int, list[str]]] = {}
        self.parts: list[tuple[str, str, int]] = []  # The first block, the body and the place in the table of each.

    def slot(self, element: str, count: int, nbytes: int, initial: Sequence[str] = ()) -> str:
        """`initial` are the lines that give it a value at the start of a call, with `{0}` for its name."""
        name = f"%slot{len(self.slots)}"
        self.slots[name] = f"[{count} x {element}]", nbytes, [line.format(name) for line in initial]
        return name

    def cut(self, first_block: str, lines: Sequence[str]) -> list[str]:
        """Make a function of lines that use no earlier value. Gives lines that end with the instruction to call it."""
        name, table = f"%part{len(self.parts)}", self.module.table
        self.parts.append((first_block, "\n".join(lines), len(table)))
        slot = f"{name}.slot = getelementptr ptr, ptr %table, i64 {FIRST_TABLE_ENTRY + len(table)}"
        table.append(None)
        return [slot, f"{name} = load ptr, ptr {name}.slot", f"call i32 {name}({_SHARED})"]

    def define(self, prefix: str, signature: str, head: Sequence[str], lines: Sequence[str]) -> Function:
        """The function that calls the parts, whose `head` defines what they share."""
        setting = [initial for _, _, initial in self.slots.values() if initial]
        if self.parts:
            batches = range(0, len(setting), PART_LINES // 2)
            setting = [self.cut("entry", sum(setting[n : n + PART_LINES // 2], [])) for n in batches]
        main = "\n".join(itertools.chain(*setting, lines))
        used = [dict.fromkeys(_SLOT.findall(body)) for _, body, _ in self.parts]
        own = dict.fromkeys(_SLOT.findall(main) if self.parts else self.slots)
        users, offsets, size = Counter(name for names in (own, *used) for name in names), {}, 0
        for name, (_, nbytes, _) in self.slots.items():
            if users[name] > 1:
                offsets[name], size = size, size + round_up(nbytes, 16)

        def declared(names: dict[str, None]) -> list[str]:
            return [
                f"{name} = getelementptr i8, ptr %frame, i64 {offsets[name]}"
                if name in offsets
                else f"{name} = alloca {self.slots[name][0]}, align 16"
                for name in names
            ]

        def function(prefix: str, signature: str, block: str, start: Sequence[str], body: str) -> Function:
            ends = "ret void\nfailed:\nret void" if signature.startswith("void") else "ret i32 0\nfailed:\nret i32 1"
            text = "\n".join([f"{block}:", *start, body, ends])
            return self.module.function(prefix, f"{signature} nounwind", text, self.module.effort(None))

        for (block, body, place), names in zip(self.parts, used):
            self.module.table[place] = function(
                "part", f"i32 {{}}({_SHARED}) {_ATTRIBUTES}", block, declared(names), body
            )
        frame = [f"%frame = alloca [{size} x i8], align 16"] * bool(self.parts)
        return function(prefix, signature, "entry", [*head, *frame, *declared(own)], main)
