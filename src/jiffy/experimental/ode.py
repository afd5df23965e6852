"""Ordinary differential equations, with reverse-mode derivatives by the adjoint method."""

from jiffy._naming import publish_all as _publish_all
from jiffy.experimental._ode import odeint

__all__ = ["odeint"]

_publish_all(globals())
