# For editors. `compat/hook.py` gives the module this name.
from jiffy.compat.ad_checkpoint import *  # noqa: F403
