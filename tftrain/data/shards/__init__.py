"""Data sets whose examples are records in a few large files."""
