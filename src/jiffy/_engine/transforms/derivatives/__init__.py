"""Reverse mode is forward mode, partial evaluation and transposition."""
