"""The rule that every formula keeps, as docs/operators.md states it."""

import jax
import ml_dtypes
import numpy as np


def _roundings(dtype):
    """A 16-bit result is computed in float32, so few of its steps round to its own type."""
    return 4 if dtype.itemsize < 4 else 8


def assert_accurate(got, cpu, exact, *, keeps_nan=True, terms=0):
    """Compares the NPU's results with XLA:CPU's and with those in float64, array by array.

    Where XLA:CPU's are finite, ours are finite, and err by at most twice as much, or by a few
    roundings of the largest. With `keeps_nan`, ours are not finite where neither of the others is.
    `terms` is the size of what the results are sums of, if that can all cancel.
    """
    for i, arrays in enumerate(zip(*map(jax.tree.leaves, (got, cpu, exact)), strict=True)):
        ours, theirs, right = map(np.asarray, arrays)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        rounding = float(ml_dtypes.finfo(ours.dtype).eps) / 2 * _roundings(ours.dtype)
        smallest = float(ml_dtypes.finfo(ours.dtype).tiny)
        ours, theirs, right = (x.astype(np.float64) for x in (ours, theirs, right))
        lost = np.isfinite(theirs) & ~np.isfinite(ours)
        assert not lost.any(), f"result {i}: {lost.sum()} of {lost.size} elements are not finite"
        invented = np.isfinite(ours) & ~np.isfinite(theirs) & ~np.isfinite(right)
        assert not (keeps_nan and invented.any()), f"result {i}: {invented.sum()} NaNs are lost"
        known = np.isfinite(theirs) & np.isfinite(right)
        error, allowed = (np.abs(x[known] - right[known]).max(initial=0) for x in (ours, theirs))
        floor = rounding * max(np.abs(right[known]).max(initial=0), smallest, terms)
        assert error <= max(2 * allowed, floor), (
            f"result {i} errs by {error:.3g}, XLA:CPU by {allowed:.3g}, roundings by {floor:.3g}"
        )
