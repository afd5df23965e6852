"""The CUDA back end: the compiler's schedules as PTX kernels, launched through CuPy."""
