"""Settings, errors, source lines, dtypes and the plumbing of a process. It knows nothing of arrays."""
