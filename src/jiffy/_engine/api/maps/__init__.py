"""Maps over a batch and over devices."""
