"""Run-time checks as values: `checkify(f)` returns `(error, result)`, and composes with every transformation."""

from jiffy._naming import publish_all as _publish_all
from jiffy.experimental.checkify._errors import (
    Error,
    ErrorCategory,
    JaxException,
    JaxRuntimeError,
    all_checks,
    automatic_checks,
    check,
    check_error,
    debug_check,
    div_checks,
    float_checks,
    index_checks,
    init_error,
    nan_checks,
    user_checks,
)
from jiffy.experimental.checkify._transform import checkify

__all__ = [
    "Error", "ErrorCategory", "JaxException", "JaxRuntimeError", "all_checks", "automatic_checks", "check",
    "check_error", "checkify", "debug_check", "div_checks", "float_checks", "index_checks", "init_error", "nan_checks",
    "user_checks",
]  # fmt: skip

_publish_all(globals())
