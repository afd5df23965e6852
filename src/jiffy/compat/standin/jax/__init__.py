"""jiffy, under the name `jax`."""

from jiffy.compat.hook import become_jax as _become_jax

_become_jax(globals())
