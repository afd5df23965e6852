"""`jax.extend.source_info_util`: the user's line that an equation came from."""

from jiffy._engine.base.source import describe as summarize, user_source as current
from jiffy.compat._src.traceback_util import register_exclusion
