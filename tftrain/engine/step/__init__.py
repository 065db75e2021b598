"""The training step, as one TensorFlow graph. Start at `tower`, then read `replica`."""
