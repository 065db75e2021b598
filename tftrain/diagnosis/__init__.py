"""Tests of a machine, for the command `doctor`."""
