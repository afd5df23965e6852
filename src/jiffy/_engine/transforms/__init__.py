"""Function transformations, and the rules of the primitives that hold programs."""
