# For editors. `compat/hook.py` gives the module this name.
from jiffy.compat.extend import *  # noqa: F403
