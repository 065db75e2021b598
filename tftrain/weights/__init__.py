"""Variable names, warm starts and foreign weight formats."""
