"""The scores of evaluations, computed in NumPy alone."""
