"""Settings for both groups of tests, and for the processes that they start."""

import atexit
import os
import shutil
import tempfile

# A fresh cache, so that every run really compiles and leaves the user's own cache alone.
_cache = tempfile.mkdtemp(prefix="jiffy-test-cache-")
atexit.register(shutil.rmtree, _cache, ignore_errors=True)
os.environ["JIFFY_CACHE_DIR"] = _cache
os.environ["JAX_ENABLE_CHECKS"] = "1"
