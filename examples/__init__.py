"""Programs in ordinary JAX. Run one on the NPU with `python -m examples.<name>`."""
