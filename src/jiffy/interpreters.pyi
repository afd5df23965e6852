# For editors. `compat/hook.py` gives the module this name.
from jiffy.compat.interpreters import *  # noqa: F403
