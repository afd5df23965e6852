"""Running operations and programs where their operands are."""
