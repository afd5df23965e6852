"""What every back end offers. The runtime knows nothing else of them, and they know nothing of each other."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jiffy._engine.core import ClosedJaxpr, ConcreteArray, ShapedArray

Memory = Any  # A back end's own handle on an array's contents. On the CPU it is a NumPy array.


class Transfer(NamedTuple):
    """`nbytes` of `source`, from its byte `start`, go to the byte `place` of other memory."""

    source: Memory
    start: int
    place: int
    nbytes: int


class Executable(ABC):
    """A compiled program."""

    temporary_bytes = 0
    overwrites: Sequence[int] = ()  # The donated inputs whose memory it writes to.

    @abstractmethod
    def run(self, inputs: list[Memory], donated: Iterable[ConcreteArray] = ()) -> list[Memory]:
        """Start on contents of exactly the program's types. The results need not be ready yet.

        It deletes the `donated` arrays first, as soon as it has all the memory that it needs.
        """

    @staticmethod
    def run_together(
        parts: Sequence[Any], inputs: Sequence[Sequence[Memory]], donated: Iterable[ConcreteArray] = ()
    ) -> list[list[Memory]]:
        """As `run`, for programs on several devices of this process that exchange arrays with each other."""
        raise NotImplementedError

    def latest_call(self) -> list[Any]:
        """A `StepReport` for each step, if it came from `compile_with_clocks`."""
        raise NotImplementedError


class Backend(ABC):
    """A device's compiler and memory. The CPU's devices share one."""

    device_kind: str
    number = 0  # Among the machine's devices of its platform.
    survives_fork = True

    @abstractmethod
    def compile(self, program: ClosedJaxpr, name: str, donated: tuple[int, ...]) -> Executable: ...

    @abstractmethod
    def upload(self, value: np.ndarray) -> Memory: ...

    @abstractmethod
    def download(self, memory: Memory, aval: ShapedArray) -> np.ndarray: ...

    @abstractmethod
    def wait(self, memory: Memory) -> None:
        """For the work that fills it."""

    @abstractmethod
    def is_ready(self, memory: Memory) -> bool: ...

    def compile_with_clocks(self, program: ClosedJaxpr, name: str) -> Executable:
        raise NotImplementedError

    def address(self, memory: Memory) -> int:
        return memory.ptr

    def export(self, memory: Memory, aval: ShapedArray) -> Any:
        """An array that other libraries can read."""
        return self.download(memory, aval)

    def copy_of(self, external: Any) -> tuple[Memory, ShapedArray]:
        """A copy of another library's array that is on this device."""
        raise NotImplementedError(f"{self.device_kind} cannot take other libraries' arrays.")

    def assemble(self, nbytes: int, transfers: Sequence[Transfer]) -> Memory:
        """New memory, filled from that of this platform's devices."""
        raise NotImplementedError

    def duplicate(self, memory: Memory) -> Memory:
        return self.assemble(memory.nbytes, [Transfer(memory, 0, 0, memory.nbytes)])

    def unshared(self, array: ConcreteArray) -> Memory:
        """The contents, in memory that nothing else can see once `array` is deleted."""
        return self.upload(array._value)

    def forget_code(self) -> None:  # noqa: B027 (most keep none)
        """Drop the code that is kept in memory for programs yet to be compiled."""

    def memory_stats(self) -> dict[str, int] | None:
        """What its allocator reports, if it has one."""
        return None
