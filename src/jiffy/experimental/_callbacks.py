"""The callback that JAX still counts as experimental."""

from jiffy._engine.api.callback_functions import io_callback as io_callback
