"""All that `core` asks of the layers above it, which they fill in once, as jiffy is imported."""

from collections.abc import Callable, Sequence
from typing import Any

numpy: Any  # The functions behind `Array`'s methods, by name. From `jiffy.numpy`.

# From the runtime, for whatever is not plain work on the CPU.
place_new_array: Callable[[Any], Any]
on_device: Callable[[Any, Any], Any]
on_its_gpu: Callable[[Any], Any]  # For a plain array, which counts as being on the first device.
evaluate: Callable[[Any, Sequence[Any], dict[str, Any]], Any]
result_cuts: Callable[[Any, Sequence[Any], Sequence[Any], dict[str, Any]], list[Any]]
