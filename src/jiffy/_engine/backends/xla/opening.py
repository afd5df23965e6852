"""Finding a PJRT client."""

import importlib
import importlib.util
import os

from jiffy._engine.backends.interface import Backend


def _tpu_library() -> str | None:
    if path := os.environ.get("TPU_LIBRARY_PATH"):
        return path
    return importlib.import_module("libtpu").get_library_path() if importlib.util.find_spec("libtpu") else None


def open_xla(name: str) -> Backend | str:
    """The back end of the platform "xla" or "tpu", or what is missing."""
    if importlib.util.find_spec("jaxlib") is None:
        return 'jaxlib is not installed. Install jiffy with the extra "xla"'
    library = _tpu_library() if name == "tpu" else None
    if name == "tpu" and library is None:
        return "libtpu is not installed. Install it, or name its shared library in TPU_LIBRARY_PATH"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # Otherwise XLA lists its devices on standard error.
    try:
        from jiffy._engine.backends.xla.client import XlaBackend

        return XlaBackend(library)
    except (ImportError, RuntimeError) as error:
        return f"jaxlib could not start a client ({' '.join(str(error).split())[:300]})"
