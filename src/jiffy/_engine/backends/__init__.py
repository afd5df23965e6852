"""From a schedule to running machine code."""
