"""Decodes and augments images, and offers them as splits."""
