"""Finds labelled files: class folders, label files and their columns."""
