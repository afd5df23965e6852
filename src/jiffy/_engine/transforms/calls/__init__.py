"""The rules of the primitives that call one program."""

# Importing these gives the primitives their rules.
from jiffy._engine.transforms.calls import checkpoint_rules, custom_call, jit_rules  # noqa: F401
