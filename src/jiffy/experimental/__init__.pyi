# `__init__.py` reads these imports, and makes each when its name is first used.
# ruff: noqa: I001

from . import compilation_cache as compilation_cache  # type: ignore[attr-defined]
from . import checkify as checkify, custom_partitioning as custom_partitioning, jet as jet, mesh_utils as mesh_utils
from . import multihost_utils as multihost_utils, ode as ode, random as random, sparse as sparse
from ._callbacks import io_callback as io_callback
from .hijax import cur_qdd as cur_qdd  # type: ignore[import-not-found]
from ._dtypes import primal_tangent_dtype as primal_tangent_dtype
