"""The private paths of JAX that libraries import. Those that match a public module are listed in `hook.py`."""

from jiffy._engine.core.lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(
    globals(), "ad_util compiler dispatch dtypes traceback_util tree_util xla_bridge"
)
