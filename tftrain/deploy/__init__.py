"""Export to SavedModel, Keras, safetensors and LiteRT."""
