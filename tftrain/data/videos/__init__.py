"""Finds, decodes, caches and augments clips, which are video files or folders of frames."""
