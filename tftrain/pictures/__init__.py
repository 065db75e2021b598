"""Pictures for TensorBoard and contact sheets. All are RGB, uint8 [height, width, 3]."""
