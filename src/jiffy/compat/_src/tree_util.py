from jiffy._engine.trees.flattening import broadcast_prefix
from jiffy._engine.trees.registry import registered as _registry
from jiffy.tree_util import *  # noqa: F403
