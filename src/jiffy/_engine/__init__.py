"""The private machinery behind the public modules."""
