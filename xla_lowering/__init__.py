"""The NPU's compiler: StableHLO in, a Program out. It needs no device. See `pipeline`."""
