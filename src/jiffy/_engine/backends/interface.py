"""What every back end offers. The runtime knows nothing else of them, and they know nothing of each other."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jiffy._engine.core import ClosedJaxpr, ConcreteArray, ShapedArray

Memory = Any  # A back end's own handle on an array's contents. On the CPU it is a NumPy array.


class Executable(ABC):
    """A compiled program."""

    temporary_bytes = 0
    overwrites: Sequence[int] = ()  # The donated inputs whose memory it writes to.

    @abstractmethod
    def run(self, inputs: list[Memory], donated: Iterable[ConcreteArray] = ()) -> list[Memory]:
        """Start on contents of exactly the program's types. The results need not be ready yet.

        It deletes the `donated` arrays first, as soon as it has all the memory that it needs.
        """


class Backend(ABC):
    """A platform's compiler and memory."""

    device_kind: str

    @abstractmethod
    def compile(self, program: ClosedJaxpr, name: str, donated: tuple[int, ...]) -> Executable: ...

    @abstractmethod
    def upload(self, value: np.ndarray) -> Memory: ...

    @abstractmethod
    def download(self, memory: Memory, aval: ShapedArray) -> np.ndarray: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all the work that has been started."""

    @abstractmethod
    def is_idle(self) -> bool: ...

    def address(self, memory: Memory) -> int:
        return memory.ptr

    def export(self, memory: Memory, aval: ShapedArray) -> Any:
        """An array that other libraries can read."""
        return self.download(memory, aval)

    def from_dlpack(self, external: Any) -> tuple[Memory, ShapedArray]:
        """A copy of another library's array that is on this device."""
        raise NotImplementedError(f"{self.device_kind} cannot take arrays through DLPack.")

    def unshared(self, array: ConcreteArray) -> Memory:
        """The contents, in memory that nothing else can see once `array` is deleted."""
        return self.upload(array._value)

    def forget_code(self) -> None:  # noqa: B027 (most keep none)
        """Drop the code that is kept in memory for programs yet to be compiled."""

    def memory_stats(self) -> dict[str, int] | None:
        """What its allocator reports, if it has one."""
        return None
