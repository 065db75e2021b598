"""From a config to the last checkpoint. Start at `trainer`, then read `loop`."""
