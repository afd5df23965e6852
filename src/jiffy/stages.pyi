# For editors. `compat/hook.py` gives the module this name.
from jiffy.compat.stages import *  # noqa: F403
