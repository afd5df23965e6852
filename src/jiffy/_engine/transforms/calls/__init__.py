"""The rules of the primitives that call one program."""

# Importing these gives the primitives their rules.
from jiffy._engine.transforms.calls import custom_call, plain_calls  # noqa: F401
