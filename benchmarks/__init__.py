"""The NPU beside XLA:CPU and torch. Run `python -m benchmarks --help`."""
