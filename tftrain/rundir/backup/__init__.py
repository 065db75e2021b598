"""A run's copy in an object store: keeping it, resuming from it, and reading it."""
