"""A compiled Keras model, trained with its own losses, metrics and optimizer."""
