"""Fusion, and the two emitters of its kernels: one for a card and one for the simulator."""
