"""Checks a JAX function on the NPU against its counterpart in torch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_npu._src.backend import PLATFORM
from jax_npu._src.interop import to_numpy, to_torch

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
    grad: bool = False,
) -> None:
    """Runs `jax_fn` on the NPU and `torch_fn` on the CPU, and asserts that they agree.

    Args:
      jax_fn: Called as it is, so pass `jax.jit(f)` to test the jitted form.
      torch_fn: Returns as many arrays as `jax_fn` does, in the same order or under the same keys.
      *args: Pytrees. Each function gets its own copy of the arrays in them (JAX's, NumPy's or
        torch's), and any other leaf as it is.
      rtol: The relative tolerance for floats. The default depends on the type, as in torch.
      atol: The absolute tolerance for floats. Integers and booleans are compared exactly, and
        NaN must meet NaN.
      grad: Also compare the gradients with respect to every array of floats in `args`. Both sides
        pull back the same random cotangents.

    Raises:
      AssertionError: With how many elements differ, the worst of them and its index.
    """
    import torch

    def copies(convert: Callable[[np.ndarray], Any]) -> Any:
        arrays = jax.Array, np.ndarray, np.generic, torch.Tensor
        return jax.tree.map(lambda x: convert(to_numpy(x)) if isinstance(x, arrays) else x, args)

    def for_torch(x: np.ndarray) -> torch.Tensor:
        if not _is_inexact(x):
            return to_torch(x)
        # Without x64, JAX narrows 64-bit floats. torch is given the same numbers.
        return to_torch(x.astype(jax.dtypes.canonicalize_dtype(x.dtype))).requires_grad_(grad)

    device = jax.local_devices(backend=PLATFORM)[0]
    ours, theirs = copies(lambda x: jax.device_put(x, device)), copies(for_torch)
    with jax.default_device(device), torch.set_grad_enabled(grad):
        expected = torch_fn(*theirs)
        if not grad:
            return _compare_trees("result", jax_fn(*ours), expected, rtol, atol)
        actual, pull_back = _vjp(jax_fn, ours)
        _compare_trees("result", actual, expected, rtol, atol)
        cotangents = _cotangents(actual)
        gradients = _torch_gradients(expected, theirs, cotangents)
        _compare_trees("the gradient of args", pull_back(cotangents), gradients, rtol, atol)


def _is_inexact(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray) and jnp.issubdtype(x.dtype, jnp.inexact)


def _cotangents(results: Any) -> dict[int, np.ndarray]:
    """One for each result that has a gradient, by its place among the leaves."""
    normal = np.random.default_rng(0).normal
    leaves = enumerate(jax.tree.leaves(results))
    return {
        i: np.asarray(normal(size=x.shape) + (x.dtype.kind == "c" and 1j * normal())).astype(
            x.dtype
        )
        for i, x in leaves
        if _is_inexact(x)
    }


def _vjp(fn: Callable[..., Any], args: Any) -> tuple[Any, Callable[[dict[int, np.ndarray]], Any]]:
    """As `jax.vjp`, for the inexact leaves alone, and with torch's conjugate convention."""

    def of_floats(floats: Any) -> tuple[dict[int, jax.Array], Any]:
        results = fn(*jax.tree.map(lambda x, new: x if new is None else new, args, floats))
        return {i: x for i, x in enumerate(jax.tree.leaves(results)) if _is_inexact(x)}, results

    floats = jax.tree.map(lambda x: x if _is_inexact(x) else None, args)
    _, pull_back, results = jax.vjp(of_floats, floats, has_aux=True)
    conjugate = functools.partial(jax.tree.map, jnp.conj)
    return results, lambda cotangents: conjugate(pull_back(conjugate(cotangents))[0])


def _torch_gradients(results: Any, args: Any, cotangents: dict[int, np.ndarray]) -> list[Any]:
    import torch

    varies = lambda x: isinstance(x, torch.Tensor) and x.requires_grad
    if not (inputs := list(filter(varies, jax.tree.leaves(args)))):
        raise ValueError("assert_parity: grad=True needs an array of floats among the arguments")
    outputs = {i: x for i, x in enumerate(_leaves(results)) if varies(x)}
    seeds = [to_torch(cotangents[i]) for i in outputs]
    return list(torch.autograd.grad([*outputs.values()], inputs, seeds, materialize_grads=True))


def _leaves(tree: Any) -> list[Any]:
    """As `jax.tree.leaves`, which would take torch's named results for single leaves."""
    leaves = jax.tree.leaves(tree)
    return [x for leaf in leaves for x in (leaf if isinstance(leaf, tuple) else [leaf])]


def _compare_trees(
    what: str, actual: Any, expected: Any, rtol: float | None, atol: float | None
) -> None:
    ours, theirs = jax.tree.leaves_with_path(actual), _leaves(expected)
    if len(ours) != len(theirs):
        raise AssertionError(f"the NPU gave {len(ours)} results, and torch {len(theirs)}")
    for (path, a), b in zip(ours, theirs):
        name = f"{what}{jax.tree_util.keystr(path)}"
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
