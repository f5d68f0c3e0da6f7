"""Calls an operator through the ABI on NumPy's arrays, and holds its record to the simulator."""

import collections

import numpy as np

from support.kernel_tally import tally
from support.simulator_abi import Tensor
from xla_lowering import target
from xla_lowering.ir import dtypes

_TYPES = {dtype.numpy: dtype for dtype in dtypes.BY_NAME.values() if dtype.acl is not None}


def _strides(x):
    return [stride // x.itemsize for stride in x.strides] if x.size else [1] * x.ndim


def _each(function, argument):
    if isinstance(argument, list):
        return [_each(function, x) for x in argument]
    return function(argument) if isinstance(argument, np.ndarray) else argument


def _describe(x):
    return target.Descriptor(_TYPES[x.dtype], x.shape, tuple(_strides(x)))


def recorded_kernels(operator, *arguments):
    described = (_each(_describe, x) for x in arguments)
    return target.kernels_of(operator, [tuple(x) if type(x) is list else x for x in described])


def run(card, operator, *arguments):
    """The outputs. An input may be any view with positive strides, and an output is dense."""
    addresses = []

    def place(x):
        span = 1 + sum((n - 1) * stride for n, stride in zip(x.shape, _strides(x))) if x.size else 0
        storage = card.put(np.lib.stride_tricks.as_strided(x, [span], [x.itemsize]))
        addresses.append(storage.address)
        layout = {"strides": _strides(x), "storage": [span], "address": storage.address}
        return Tensor(list(x.shape), storage.dtype, **layout)

    placed = [_each(place, x) for x in arguments]
    card.queue(operator, *placed)
    card.wait()
    outputs = []
    for kind, tensor, x in zip(target.OPERATORS[operator].parameters, placed, arguments):
        if "Out" in kind and x is not None:
            pairs = zip(tensor, x) if kind == "Outs" else [(tensor, x)]
            outputs += [card.peek(t, like.dtype) if like.size else like for t, like in pairs]
    for address in addresses:
        card.acl.check(card.acl.aclrtFree(address))
    return outputs


def call(card, operator, *arguments):
    """As `run`, for a call whose inner kernels the operator's record must list."""
    with tally(card.acl) as kernels:
        outputs = run(card, operator, *arguments)
    assert kernels == collections.Counter(k.name for k in recorded_kernels(operator, *arguments))
    return outputs


def assert_close(actual, expected, ulps=2):
    """Within some units in the last place of the largest element expected."""
    actual, expected = np.asarray(actual), np.asarray(expected, np.float64)
    epsilon = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 2**-22}[actual.dtype.name]
    bound = ulps * epsilon * np.abs(expected).max()
    np.testing.assert_allclose(actual.astype(np.float64), expected, 0, bound, strict=True)
