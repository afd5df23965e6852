"""`jiffy check`: which names of JAX a program and its libraries use that jiffy lacks. It runs none of their code."""

from jiffy.compat.checking.findings import Finding, Survey, survey
from jiffy.compat.checking.report import check

__all__ = ["Finding", "Survey", "check", "survey"]
