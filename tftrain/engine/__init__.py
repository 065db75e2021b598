"""The trainer and the evaluator. Nothing here imports a built-in task."""
