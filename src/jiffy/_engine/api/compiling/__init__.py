"""`jit`, and looking at what it compiles."""
