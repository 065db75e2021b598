"""Devices, and the processes of a run on several hosts."""
