"""The path by which JAX's pickles name the classes of functions with custom rules."""

from jiffy.compat.custom_derivatives import *  # noqa: F403
from jiffy.compat.pickles.objects import custom_jvp  # type: ignore[assignment]
