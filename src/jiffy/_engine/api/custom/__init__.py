"""Functions whose derivative or batching is the user's own."""
