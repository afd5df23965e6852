"""Programs as StableHLO text. This needs no jaxlib."""
