"""Types, arrays, primitives, traces and the programs that tracing records."""
