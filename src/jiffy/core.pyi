# For editors. `compat/hook.py` gives the module this name.
from jiffy.compat.core import *  # noqa: F403
