"""`jiffy.install()`."""

import sys

from jiffy.compat import hook


def install() -> None:
    """Make `import jax` give jiffy in this process, even if JAX is installed. It must come before any such import."""
    if "jax" in sys.modules and not hook.is_standing_in():
        raise RuntimeError(
            "JAX itself is already imported, so jiffy.install() has changed nothing. Call it before anything "
            "imports jax, or start the program with `jiffy run`."
        )
    hook.stand_in()
