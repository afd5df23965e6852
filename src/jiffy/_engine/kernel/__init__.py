"""The language in which a primitive describes its result to the compiler, one element at a time."""
