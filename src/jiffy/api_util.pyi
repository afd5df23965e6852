# For editors. `compat/hook.py` gives the module this name.
from jiffy.compat.api_util import *  # noqa: F403
