"""The third stage: a place for every buffer."""
