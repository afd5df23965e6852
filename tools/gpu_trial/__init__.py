"""Everything that needs a card, within a fixed time."""
