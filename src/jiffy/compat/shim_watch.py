"""Warns when `import jax` gives JAX itself in an environment where the shim was installed.

An installer replaces the shim if a package asks for another version of JAX. So that this module outlives that, the shim
copies it into site-packages outside any distribution, and Python calls `watch` at start-up. It therefore imports
little, and nothing of jiffy.
"""

import sys
from importlib.machinery import PathFinder

_REPLACED = (
    "This is JAX itself, not jiffy: {} has taken the place of jiffy's shim. To go back to jiffy, run "
    "`pip uninstall jax jaxlib` and then `jiffy shim install`. "
    "To keep JAX without this warning, run `jiffy shim remove`."
)


class _Watch:
    """A finder that finds nothing. `jiffy run` and `jiffy.install()` put theirs ahead of it."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        found = PathFinder.find_spec(name) if name == "jax" else None
        if found is None or found.origin is None:
            return
        with open(found.origin, "rb") as source:
            is_ours = b"jiffy" in source.read()
        from importlib.util import find_spec
        from warnings import warn

        if not is_ours and find_spec("jiffy"):  # Whoever has uninstalled jiffy does not expect it.
            warn(_REPLACED.format(found.origin), RuntimeWarning, stacklevel=2)


def watch() -> None:
    if _Watch not in sys.meta_path:
        sys.meta_path.insert(0, _Watch)
