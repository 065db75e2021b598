"""What the tasks share of reading data: labels, images, videos, transforms and caches."""
