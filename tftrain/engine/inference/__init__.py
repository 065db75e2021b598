"""Evaluation and prediction, in the trainer and outside it."""
