"""Where arrays live and programs run."""
