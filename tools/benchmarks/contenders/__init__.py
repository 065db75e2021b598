"""Each side of the benchmarks. The runner starts each function in a process of its own."""
