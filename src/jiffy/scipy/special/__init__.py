"""Special functions. Eager calls go to SciPy where it has the digits, and compiled ones run formulas of our own."""

from jiffy._naming import attach as _attach

__getattr__, __dir__, __all__ = _attach(globals())
