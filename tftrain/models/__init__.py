"""Plain Keras models, usable without the trainer."""
