"""Simulated GPUs: TensorFlow's real runtime and compiler, on stand-ins for NVIDIA's libraries."""
