"""Calls from compiled code to LAPACK."""
