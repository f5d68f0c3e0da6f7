"""Host steps: users' callbacks, and what a 910B cannot compute, or only slowly."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from xla_lowering.ir.value import Type, Value, make_many

# A module names a callback by its index in here. Whoever lowered the module keeps it alive.
callbacks: weakref.WeakValueDictionary[int, Callable[..., Sequence[np.ndarray]]]
callbacks = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class HostFunction:
    name: str
    function: Callable[..., Sequence[np.ndarray]]
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    # A user's callback belongs on the host. Anything else is there for want of an operator.
    is_callback: bool
    flops: int = 0  # The host's work, where that is known.

    def __call__(self, inputs: Sequence[bytes]) -> list[bytes]:
        arrays = [
            np.frombuffer(data or bytes(t.dtype.bits == 0), t.dtype.numpy).reshape(t.shape)
            for data, t in zip(inputs, self.inputs)
        ]
        results = self.function(*arrays)
        return [
            np.asarray(x, t.dtype.numpy).tobytes()[: t.nbytes]
            for x, t in zip(results, self.outputs)
        ]


def on_host(
    name: str,
    function: Callable[..., Sequence[np.ndarray]],
    operands: Sequence[Value],
    outputs: Sequence[Type],
    is_callback: bool = False,
    flops: int = 0,
) -> list[Value]:
    """The results of `function`, which takes and returns NumPy arrays."""
    inputs = tuple(x.type for x in operands)
    step = HostFunction(name, function, inputs, tuple(outputs), is_callback, flops)
    return make_many("host", operands, outputs, function=step)
