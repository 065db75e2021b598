"""Scores, in NumPy alone."""
