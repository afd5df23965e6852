"""jiffy's own version. `jax.__version__` is in `compat/version.py`."""

__version__ = "0.1.0"
__version_info__ = tuple(map(int, __version__.split(".")))
