"""With this folder on PYTHONPATH, a process and its children have a simulated GPU."""

import gpu_simulator  # noqa: F401
