from jiffy._engine.core.pytree import broadcast_prefix
from jiffy._engine.core.pytree_registry import registered as _registry
from jiffy.tree_util import *  # noqa: F403
