"""Scans from one's own sensor, with no camera: points/, labels/ and ImageSets/."""
