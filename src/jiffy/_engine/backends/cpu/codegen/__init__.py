"""From a schedule to vector code."""
