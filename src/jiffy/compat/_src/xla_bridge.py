"""chex reads this to learn whether the number of CPU devices is already fixed. It never is."""

_backends: dict[str, object] = {}
