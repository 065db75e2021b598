"""Decodes videos and folders of frames."""
