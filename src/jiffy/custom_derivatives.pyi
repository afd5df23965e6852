# For editors. `compat/hook.py` gives the module this name.
from jiffy.compat.custom_derivatives import *  # noqa: F403
