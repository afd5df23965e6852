"""From object code to code in memory."""

import hashlib
import itertools
import weakref
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding as llvm

from jiffy._engine.backends.cpu.native import generation
from jiffy._engine.backends.cpu.native.host import Processor, processor
from jiffy._engine.llvm import disk_cache

# A linker keeps about 20 KB for each library that it has ever loaded, so a new one takes over now and then.
_LIBRARIES_PER_LINKER = 64

_library_numbers = itertools.count()


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # The older linker places each section by itself, and aborts if two are beyond the reach of a relocation. Windows's
    # code has whole addresses, which reach anywhere.
    return llvm.create_lljit_compiler(use_jit_link="windows" not in processor().triple)


class Library:
    """Code in memory. It maps exported names to addresses, and the code is unloaded when it is dropped."""

    def __init__(self, tracker: Any, linker: Any) -> None:
        self._tracker = tracker
        # The finaliser owns both, since the garbage collector might otherwise free the linker before its code.
        weakref.finalize(self, lambda linker: tracker.close(), linker).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._tracker[name]


@cache
def toolchain(cpu: Processor) -> str:
    """Stands in cache keys for all that object code depends on, besides its text and the effort."""
    return hashlib.sha256(f"{llvm.llvm_version_info} {cpu[:3]}".encode()).hexdigest()[:16]


def link(code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    generation.require_headroom(2 * len(code))
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    number = next(_library_numbers)
    linker = _linker(number // _LIBRARIES_PER_LINKER)
    return Library(builder.link(linker, f"jiffy{number}"), linker)


def load(text: str, effort: int, exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    """Compile a whole module, unless it is on disk, and link it."""
    key = f"{toolchain(processor())}-{effort}-module_{hashlib.sha256(text.encode()).hexdigest()}"
    if entry := disk_cache.load(key):
        return link(entry.contents, exports, imports)
    disk_cache.save([key], code := generation.generate_code(text, effort))
    return link(code, exports, imports)
