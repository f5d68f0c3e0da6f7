"""`python -m jax_npu check`: the device that is there, against XLA:CPU."""
