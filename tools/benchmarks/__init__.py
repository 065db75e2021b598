"""What tools/benchmark.py measures. Start at `races`, which sets tftrain against its peers."""
