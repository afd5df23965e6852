"""orbax imports this, and uses it only with remote hosts. jiffy has none of its contents."""
