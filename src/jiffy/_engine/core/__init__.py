"""Types, tracers, the program IR, arrays, pytrees and settings."""
