"""LLVM text that the CPU and CUDA back ends share, and the cache of what it compiles to."""
