"""Operations that are not kernels, called from the compiled program.

A primitive in `native_calls` runs without Python. Its entry is `prepare(writer, call, pointers) -> bool`: given the
program's `ProgramWriter`, the `Call` step and the names of the pointers to its operands and then its results, it emits
LLVM text and returns True, or declines. Operands must be left as they are. The writer offers:

    emit(writer.scope, text) -> name, and writer.scope.lines    instructions at this point of the program
    module.function(prefix, signature, body, effort)            a helper function, shared with its twins
    imported(entry) -> name                                     its address, or that of another entry of an `Image`
    workspace(nbytes) -> name                                   aligned memory that is this call's until it returns

Every other call goes back into Python, to the primitive's `evaluate`.
"""

from collections.abc import Callable

from jiffy._engine.core import Primitive

native_calls: dict[Primitive, Callable[..., bool]] = {}
