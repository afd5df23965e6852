"""Opening the pickles that JAX wrote, which name its private modules."""
