"""From a schedule to GPU kernels."""
