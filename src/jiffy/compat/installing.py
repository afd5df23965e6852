"""Making `import jax` give jiffy, in this process and in those that it starts."""

import os
import sys

from jiffy.compat import hook


def stand_in_for_children() -> None:
    """Put our `jax` ahead of any installed one in every Python that inherits this process's environment."""
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([hook.STANDIN_FOLDER, *inherited]))


def install() -> None:
    """Make `import jax` give jiffy here and in child processes, even if JAX is installed.

    It must come before any such import.
    """
    if "jax" in sys.modules and not hook.is_standing_in():
        raise RuntimeError(
            "JAX itself is already imported, so jiffy.install() has changed nothing. Call it before anything "
            "imports jax (in a notebook, restart the kernel first), or start the program with `jiffy run`."
        )
    hook.stand_in()
    stand_in_for_children()
    # A fork server that is already running keeps its old environment, but its workers are sent this list.
    if hook.STANDIN_FOLDER not in sys.path:
        sys.path.insert(0, hook.STANDIN_FOLDER)
