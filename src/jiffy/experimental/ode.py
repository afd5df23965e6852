"""Ordinary differential equations, with reverse-mode derivatives by the adjoint method."""

from jiffy.experimental._ode import odeint

__all__ = ["odeint"]
