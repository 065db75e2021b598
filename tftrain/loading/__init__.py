"""Brings examples from a split to the devices: in batches, ahead of time and in parallel."""
