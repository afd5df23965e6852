"""Settings, errors, source lines, dtypes and the plumbing of a process. It knows nothing of arrays."""

# The names that most files above use.
from jiffy._engine.base.caches import BoundedCache
from jiffy._engine.base.config import settings
from jiffy._engine.base.dtypes import DType
from jiffy._engine.base.lists import either, fixed_point, flagged, merge, split, unflagged
from jiffy._engine.base.sizes import Shape, round_up
from jiffy._engine.base.source import here
from jiffy._engine.base.subnormals import Flush
