"""Interpreters and rules that turn one flat program into another. Nothing here compiles or places anything."""
