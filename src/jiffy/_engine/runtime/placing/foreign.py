"""Taking in other libraries' GPU arrays."""

from typing import Any

from jiffy._engine.base import here
from jiffy._engine.core import ConcreteArray
from jiffy._engine.runtime.placing.backends import backend_of
from jiffy._engine.runtime.placing.placement import holding
from jiffy._engine.topology.devices import local_devices


def copied_from_gpu(external: Any) -> ConcreteArray:
    """On the card where it is, and committed to that unless it is the first."""
    cards = {backend_of(device).number: device for device in local_devices(backend="gpu")}
    first = next(iter(cards))
    number = external.__dlpack_device__()[1] if hasattr(external, "__dlpack_device__") else first
    if number not in cards:
        raise ValueError(f"{here()}: this array is on GPU {number}, but this process uses only {list(cards)}.")
    return holding(*backend_of(cards[number]).copy_of(external), cards[number], number != first)
