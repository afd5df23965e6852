"""The version of JAX that jiffy answers to, in `jax.__version__` and in the shim's metadata.

It has to be one that the current libraries for this Python accept, or installers replace the shim. JAX 0.10.2 is the
last for Python 3.11. On later Pythons flax requires 0.11.1, and some libraries refuse 0.12 or take other paths there.
"""

import sys

__version__ = "0.11.2" if sys.version_info >= (3, 12) else "0.10.2"
__version_info__ = tuple(map(int, __version__.split(".")))
_cuda_versions = None  # As in a jaxlib without a CUDA plug-in.
