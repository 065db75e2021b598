"""Samplers, the input pipeline, readers and augmentation."""
