"""The run directory: its config, checkpoints, metrics, summaries and locks."""
