"""The version of JAX whose API jiffy follows, which is what `jax.__version__` reports."""

__version__ = "0.10.2"
__version_info__ = tuple(map(int, __version__.split(".")))
