"""Settings for all the groups of tests, and for the processes that they start."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

# A fresh cache, so that every run really compiles and leaves the user's own cache alone.
_cache = tempfile.mkdtemp(prefix="jiffy-test-cache-")
atexit.register(shutil.rmtree, _cache, ignore_errors=True)
os.environ["JIFFY_CACHE_DIR"] = _cache
os.environ["JAX_ENABLE_CHECKS"] = "1"


# A child that is given this as its PYTHONPATH has a simulated GPU.
_paths = os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("simulator"))
os.environ["PYTHONPATH_WITH_SIMULATOR"] = os.pathsep.join(filter(None, _paths))
