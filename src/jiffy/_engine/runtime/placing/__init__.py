"""Which device an array is on, and moving it."""
