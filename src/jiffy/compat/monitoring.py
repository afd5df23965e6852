"""`jax.monitoring`: libraries report events here, and listeners hear them. jiffy reports none of its own."""

from collections.abc import Callable
from typing import Any

_event_listeners: list[Callable[..., None]] = []
_duration_listeners: list[Callable[..., None]] = []
_scalar_listeners: list[Callable[..., None]] = []
_span_listeners: list[Callable[..., None]] = []

register_event_listener = _event_listeners.append
unregister_event_listener = _event_listeners.remove
register_event_duration_secs_listener = _duration_listeners.append
unregister_event_duration_listener = _duration_listeners.remove
register_scalar_listener = _scalar_listeners.append
unregister_scalar_listener = _scalar_listeners.remove
register_event_time_span_listener = _span_listeners.append
unregister_event_time_span_listener = _span_listeners.remove


def record_event(event: str, **kwargs: Any) -> None:
    """Tell the listeners that something happened."""
    for listener in _event_listeners:
        listener(event, **kwargs)


def record_event_duration_secs(event: str, duration: float, **kwargs: Any) -> None:
    """Tell the listeners how long something took."""
    for listener in _duration_listeners:
        listener(event, duration, **kwargs)


def record_event_time_span(event: str, start_time: float, end_time: float, **kwargs: Any) -> None:
    """Tell the listeners when something began and ended."""
    for listener in _span_listeners:
        listener(event, start_time, end_time, **kwargs)


def record_scalar(event: str, value: float, **kwargs: Any) -> None:
    """Tell the listeners a measured value."""
    for listener in _scalar_listeners:
        listener(event, value, **kwargs)


def clear_event_listeners() -> None:
    """Forget every listener."""
    _event_listeners.clear()
    _duration_listeners.clear()
    _scalar_listeners.clear()
    _span_listeners.clear()
