"""jiffy, under the name `jax`."""

from jiffy._engine.base.config import follow_environment as _follow_environment
from jiffy.compat.hook import become_jax as _become_jax

_follow_environment()
_become_jax(globals())
