"""Taylor-mode differentiation: many derivatives along one curve, in a single pass."""

from jiffy._naming import publish_all as _publish_all
from jiffy.experimental.jet._jet import def_comp, def_deriv, deflinear, defzero, fact, jet
from jiffy.experimental.jet._series import jet_rules
from jiffy.experimental.jet._terms import ZeroSeries, ZeroTerm, zero_series, zero_term

__all__ = [
    "ZeroSeries", "ZeroTerm", "def_comp", "def_deriv", "deflinear", "defzero", "fact", "jet", "jet_rules",
    "zero_series", "zero_term",
]  # fmt: skip

_publish_all(globals())
