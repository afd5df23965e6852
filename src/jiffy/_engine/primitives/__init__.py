"""The operations that programs are made of, each with all its rules."""
