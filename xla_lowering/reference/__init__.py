"""With `JAX_NPU_VERIFY=on`, each small formula that is found is run beside what it replaces.

Both run here in NumPy, on made-up inputs. No result of a user's program ever comes from here.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import ml_dtypes
import numpy as np

from xla_lowering.ir.graph import Graph, extract
from xla_lowering.ir.value import Type, Value
from xla_lowering.reference.interpreter import Interpreter, knows, simplified

_MOST_ELEMENTS, _MOST_NODES = 1 << 14, 600
# The spread of the floats, whether they are whole numbers and so tie, and the share of true bits.
_TRIALS = (1, False, 0.7), (2, True, 0.1), (10, False, 0.5), (0, True, 0.5)
_LARGEST = 1e100
_LEAST_NOISE = 3e-5  # The operators' own constants may differ from a program's by this much.


class WrongFormula(AssertionError):
    pass


def verify_formula(name: str, replacements: Mapping[Value, Value], free: Collection[Value]) -> None:
    """Raises if a replacement differs from its node. The arrays in `free` may hold anything."""
    results = [*replacements, *replacements.values()]
    if (inputs := _inputs(results, set(free) - set(results))) is None:
        return
    graph, rng = simplified(extract(inputs, results)), np.random.default_rng(0)
    if not all(knows(x) or x.op == "parameter" for x in graph.nodes):
        return
    for trial in _TRIALS:
        arrays = [_sample(rng, x.type, *trial) for x in inputs]
        values = (interpreter := Interpreter()).run(graph, arrays)
        if interpreter.largest > _LARGEST:  # The program's own arithmetic may have overflowed.
            continue
        noisy = list[list[np.ndarray]]()
        for i, node in enumerate(replacements):
            expected, actual = values[i], values[len(replacements) + i]
            if not noisy and not _agrees(actual, expected, [expected]):
                noisy = [_with_noise(rng, graph, arrays) for _ in range(4)]
            if noisy and not _agrees(actual, expected, [each[i] for each in noisy]):
                raise WrongFormula(
                    f"{name} was found at {node.source}, but what replaces this {node.op} "
                    f"differs from it:\n{actual}\nwhere the program gives\n{expected}"
                )


def _inputs(results: list[Value], free: set[Value]) -> list[Value] | None:
    """Returns the values that get made-up numbers, or None if the rest is too large to run."""
    seen, inputs = dict.fromkeys(results), []
    for node in (queue := list(seen)):
        if node.size > _MOST_ELEMENTS or len(seen) > _MOST_NODES:
            return None
        if node in free or not knows(node):
            inputs.append(node)
            continue
        queue += [x for x in dict.fromkeys(node.operands) if x not in seen]
        seen |= dict.fromkeys(node.operands)
    return inputs


def _sample(
    rng: np.random.Generator, of: Type, spread: float, ties: bool, share: float
) -> np.ndarray:
    dtype, shape = of
    if dtype.kind == "b":
        return rng.random(shape) < share
    if dtype.is_integer:  # Some labels are out of range.
        least, most = (dtype.lowest, dtype.highest) if dtype.bits <= 8 else (-2, 12)
        return np.asarray(rng.integers(least, most, shape, endpoint=True)).astype(dtype.numpy)
    floats = rng.normal(size=shape) * spread if shape else rng.uniform(1, 3, shape)
    floats = floats + 1j * rng.normal(size=shape) if dtype.is_complex else floats
    return np.round(floats) if ties else np.asarray(floats)


def _with_noise(
    rng: np.random.Generator, graph: Graph, arrays: list[np.ndarray]
) -> list[np.ndarray]:
    """Returns the results once the inputs and the constants have been moved by their rounding."""

    def moved(x: np.ndarray, by: float = _LEAST_NOISE) -> np.ndarray:
        shares = rng.choice([-1, 1], x.shape) * rng.uniform(0.5, 1, x.shape)  # Equal ones cancel.
        return x * (1 + by * shares) if x.dtype.kind in "fc" else x

    def constant(node: Value, x: np.ndarray) -> np.ndarray:
        is_rounded = node.dtype.is_float and not node.shape and float(x) % 0.5
        return moved(x, float(ml_dtypes.finfo(node.dtype.numpy).eps) / 2) if is_rounded else x

    return Interpreter(constant).run(graph, list(map(moved, arrays)))


def _agrees(actual: np.ndarray, expected: np.ndarray, noisy: list[np.ndarray]) -> bool:
    """Wherever the program's result is finite, ours must be that, to within the noise."""
    largest = lambda x: np.abs(x[np.isfinite(x)]).max(initial=0)
    with np.errstate(all="ignore"):
        bound = 16 * max(largest(each - expected) for each in noisy) + 1e-4 * largest(expected)
        return bool((abs(actual - expected) <= bound + 1e-9)[np.isfinite(expected)].all())
