"""Checks, on a real NVIDIA GPU, of the calls that a CUDA back end would rest on. See docs/cuda.md."""
