# For editors. `compat/hook.py` gives the module this name.
from jiffy.compat.monitoring import *  # noqa: F403
