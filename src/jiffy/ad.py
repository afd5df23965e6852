"""What `vjp(...)[1].with_refs` takes and gives, besides Refs and arrays."""

from jiffy._engine.api.refs.passing import DidntWant, DontWant, GradRef, GradValue
from jiffy._naming import publish_all as _publish_all

__all__ = ["DidntWant", "DontWant", "GradRef", "GradValue"]

_publish_all(globals())
