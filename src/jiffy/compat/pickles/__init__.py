"""Opening the pickles that JAX and earlier releases of jiffy wrote, which name private modules."""
