"""chex reads this to learn whether the number of devices is already fixed. It always is."""

from jiffy._engine.core.device import CPU

_backends = {CPU.platform: CPU}
