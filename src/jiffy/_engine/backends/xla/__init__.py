"""Programs as StableHLO text, and the optional back end that hands that text to XLA. Only `client` imports jaxlib."""
