"""Checks a JAX function on the NPU against its counterpart in torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_npu._src.interop import to_numpy, to_torch
from jax_npu._src.jax_internals import PLATFORM

__all__ = ["assert_parity"]

# Relative and absolute. These are the defaults of torch.testing.assert_close.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}


def assert_parity(
    jax_fn: Callable[..., Any],
    torch_fn: Callable[..., Any],
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Runs `jax_fn` on the NPU and `torch_fn` on the CPU, and asserts that they agree.

    Args:
      jax_fn: Called as it is, so pass `jax.jit(f)` to test the jitted form.
      torch_fn: Returns as many arrays as `jax_fn` does, in the same order.
      *args: Pytrees. Each function gets its own copy of the arrays in them (JAX's, NumPy's or
        torch's), and any other leaf as it is.
      rtol: The relative tolerance for floats. The default depends on the type, as in torch.
      atol: The absolute tolerance for floats. Integers and booleans are compared exactly, and
        NaN must meet NaN.

    Raises:
      AssertionError: With how many elements differ, the worst of them and its index.
    """
    import torch

    device = jax.devices(PLATFORM)[0]

    def copies(convert: Callable[[np.ndarray], Any]) -> Any:
        arrays = jax.Array, np.ndarray, np.generic, torch.Tensor
        return jax.tree.map(lambda x: convert(to_numpy(x)) if isinstance(x, arrays) else x, args)

    def for_torch(x: np.ndarray) -> torch.Tensor:
        # Without x64, JAX narrows 64-bit floats. torch is given the same numbers.
        inexact = jnp.issubdtype(x.dtype, jnp.inexact)
        return to_torch(x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) if inexact else x)

    expected = torch_fn(*copies(for_torch))
    with jax.default_device(device):
        actual = jax_fn(*copies(lambda x: jax.device_put(x, device)))
    _compare_trees(actual, expected, rtol, atol)


def _leaves(tree: Any) -> list[Any]:
    """As `jax.tree.leaves`, which would take torch's named results for single leaves."""
    leaves = jax.tree.leaves(tree)
    return [x for leaf in leaves for x in (leaf if isinstance(leaf, tuple) else [leaf])]


def _compare_trees(actual: Any, expected: Any, rtol: float | None, atol: float | None) -> None:
    ours, theirs = jax.tree.leaves_with_path(actual), _leaves(expected)
    if len(ours) != len(theirs):
        raise AssertionError(f"the NPU gave {len(ours)} results, and torch {len(theirs)}")
    for (path, a), b in zip(ours, theirs):
        name = f"result{jax.tree_util.keystr(path)}"
        if isinstance(a, jax.Array) and {d.platform for d in a.devices()} != {PLATFORM}:
            raise AssertionError(f"{name} was not computed on the NPU, but on {a.devices()}")
        if complaint := _difference(np.asarray(a), to_numpy(b), rtol, atol):
            raise AssertionError(f"{name}: {complaint}")


def _difference(a: np.ndarray, b: np.ndarray, rtol: float | None, atol: float | None) -> str:
    if a.shape != b.shape:
        return f"the NPU gave the shape {a.shape}, and torch {b.shape}"
    # torch counts in int64 where JAX does in int32, so the width of an integer may differ.
    integers = jnp.issubdtype(a.dtype, jnp.integer) and jnp.issubdtype(b.dtype, jnp.integer)
    if a.dtype != b.dtype and not integers:
        return f"the NPU gave the type {a.dtype}, and torch {b.dtype}"
    if jnp.issubdtype(a.dtype, jnp.inexact):
        defaults = _TOLERANCES.get(a.dtype.name, (0, 0))
        rtol, atol = defaults[0] if rtol is None else rtol, defaults[1] if atol is None else atol
        wide = np.complex128 if np.iscomplexobj(a) else np.float64
        x, y, rule = a.astype(wide), b.astype(wide), f"rtol={rtol:g}, atol={atol:g}"
        wrong = ~np.isclose(x, y, rtol=rtol, atol=atol, equal_nan=True)
        errors = np.nan_to_num(abs(x[wrong] - y[wrong]), nan=np.inf, posinf=np.inf)
    else:
        wrong, rule = np.asarray(a != b), "compared exactly"
        errors = abs(a[wrong].astype(object) - b[wrong].astype(object))
    if not errors.size:
        return ""
    worst = tuple(map(int, np.argwhere(wrong)[errors.argmax()]))
    return (
        f"{errors.size} of {a.size} elements differ ({rule}). The worst is at index {worst}: "
        f"the NPU gave {a[worst]!s}, and torch {b[worst]!s}"
    )
