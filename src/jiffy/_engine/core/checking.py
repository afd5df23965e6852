"""The setting by which `checkify` tells the other transformations that any operation may come to report an error."""

from jiffy._engine.core.config import Option

# While it is on, a mapped branch or loop must not run on the values of an example that skips it.
checking_values = Option("jiffy_checking_values", False, shapes_programs=True)
