"""Cutting a long program into several functions, because LLVM's time grows faster than the length of one.

Stack slots are handed out by name before it is known which function will use them. One that a single function uses is
that function's own, and so can live in registers. The others are in a frame that all the functions share.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from jiffy._engine.base import round_up

LONGEST_UNCUT = 2000  # In lines. A loop with a shorter body keeps its values in registers.
PART_LINES = 400  # LLVM's schedulers take time in the square of a block's loads and stores.
# The generic model has no second scheduler after register allocation, which would take most of a part's time.
_ATTRIBUTES = 'noinline "tune-cpu"="generic"'
_SLOT = re.compile(r"%slot\d+\b")
_SHARED = "ptr %arrays, ptr %table, ptr %arena, ptr %scratch, ptr %buffers, ptr %budget, ptr %frame"


class Parts:
    def __init__(self, name: str) -> None:
        self.name = name
        self.slots: dict[str, tuple[str, int, list[str]]] = {}
        self.parts: list[tuple[str, str]] = []

    def slot(self, element: str, count: int, nbytes: int, initial: Sequence[str] = ()) -> str:
        """`initial` are the lines that give it a value at the start of a call, with `{0}` for its name."""
        name = f"%slot{len(self.slots)}"
        self.slots[name] = f"[{count} x {element}]", nbytes, [line.format(name) for line in initial]
        return name

    def cut(self, first_block: str, lines: Sequence[str]) -> str:
        """Make a function of lines that use no earlier value, and give the instruction that calls it."""
        self.parts.append((first_block, "\n".join(lines)))
        return f"call i32 @{self.name}.part{len(self.parts) - 1}({_SHARED})"

    def text(self, signature: str, head: Sequence[str], lines: Sequence[str]) -> str:
        """The parts, and the function that calls them, whose `head` defines what they share."""
        setting = [initial for _, _, initial in self.slots.values() if initial]
        if self.parts:
            batches = range(0, len(setting), PART_LINES // 2)
            setting = [[self.cut("entry", sum(setting[n : n + PART_LINES // 2], []))] for n in batches]
        main = "\n".join(itertools.chain(*setting, lines))
        used = [dict.fromkeys(_SLOT.findall(body)) for _, body in self.parts]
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

        def function(signature: str, block: str, start: Sequence[str], body: str) -> str:
            ends = "ret void\nfailed:\nret void" if "void @" in signature else "ret i32 0\nfailed:\nret i32 1"
            return "\n".join([f"define {signature} nounwind {{", f"{block}:", *start, body, ends, "}\n"])

        frame = [f"%frame = alloca [{size} x i8], align 16"] * bool(self.parts)
        start = [*head, *frame, *declared(own)]
        parts = [
            function(f"internal i32 @{self.name}.part{n}({_SHARED}) {_ATTRIBUTES}", block, declared(names), body)
            for n, ((block, body), names) in enumerate(zip(self.parts, used))
        ]
        return "".join([*parts, function(signature, "entry", start, main)])
