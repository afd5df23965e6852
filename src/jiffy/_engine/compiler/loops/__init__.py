"""The second stage: a schedule of kernels, each a nest of loops."""
