"""Stand-ins for NVIDIA's Python bindings, which jiffy calls just as it calls the real ones.

Each has the real names and signatures, refuses what NVIDIA's documentation rules out, and computes with NumPy. Where
the documentation promises nothing, it does the least helpful thing that a library might.
"""

MODULES = {
    "cudnn": f"{__name__}.cudnn",
    "nvmath.bindings.cublas": f"{__name__}.cublas",
    "nvmath.bindings.cublasLt": f"{__name__}.cublaslt",
    "nvmath.bindings.cusolver": f"{__name__}.cusolver",
    "nvmath.bindings.cusolverDn": f"{__name__}.cusolver",
}
