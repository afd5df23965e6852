"""Small libraries of optimisers and layers, which tutorials and numpyro use."""
