"""Sums of products: matrices, windows and Fourier transforms."""
