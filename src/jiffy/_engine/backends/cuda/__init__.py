"""The CUDA back end: the compiler's schedules as PTX kernels, launched through CuPy."""

OLDEST_ARCHITECTURE = 80
