"""The operators that overwrite a part of a tensor, and those that make ranges and find maxima."""

import numpy as np
import pytest
from numpy import float32, int32
from support import random
from support.declarations import CONSTANTS
from support.kernel_tally import tally
from support.simulator_abi import Refused, Scalar, Tensor

FLOAT = CONSTANTS["ACL_FLOAT"]


def real(value):
    return Scalar(FLOAT, float32(value).tobytes())


def zeros(*shape, dtype=float32):
    return np.zeros(shape, dtype)


def run_once(card, operator, *arguments):
    """The first argument afterwards, and the kernels. The executor must be repeatable."""
    placed = [card.put(x) if isinstance(x, np.ndarray) else x for x in arguments]
    size, executor = card.acl.prepare(operator, *placed)
    card.acl.check(card.acl.aclSetAclOpExecutorRepeatable(executor))
    with tally(card.acl) as kernels:
        card.launch(operator, size, executor)
    card.wait()
    return card.peek(placed[0], arguments[0].dtype), kernels


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int8", "int64"])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_positions(card, depth, dtype):
    target = random((4, 5, 6), dtype)
    indices = int32([[[3, 0, 5], [0, 4, 1]], [[1, 1, 0], [2, 4, 5]]])[..., :depth]
    updates = random((2, 2, *target.shape[depth:]), dtype, seed=1)
    result, kernels = run_once(card, "aclnnScatterNdUpdate", target, indices, updates)
    target[tuple(np.moveaxis(indices, -1, 0))] = updates
    np.testing.assert_array_equal(result, target)
    assert kernels == {"ScatterNdUpdate": 1}


@pytest.mark.parametrize(
    ("strides", "around"), [([4, 1], {}), ([1, 4], {"Slice": 1, "Transpose": 1, "ViewCopy": 1})]
)
def test_positions_in_a_view(card, strides, around):
    storage = card.put(zeros(4, 4))
    view = Tensor([3, 2], FLOAT, strides=strides, storage=[16], address=storage.address)
    with tally(card.acl) as kernels:
        card.queue(
            "aclnnScatterNdUpdate", view, card.put(int32([[2]])), card.put(float32([[7, 8]]))
        )
    card.wait()
    expected = zeros(16)
    expected[[2 * strides[0], 2 * strides[0] + strides[1]]] = 7, 8
    np.testing.assert_array_equal(card.peek(storage, float32).ravel(), expected)
    assert kernels == {"ScatterNdUpdate": 1} | around


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "int32"])
@pytest.mark.parametrize("axis", [1, -2, -1])
def test_starts(card, axis, dtype):
    target, starts = random((2, 5, 6, 32), dtype), int32([3, 0])
    updates = random(target.shape, dtype, seed=1).take([0, 1], axis)
    result, kernels = run_once(card, "aclnnInplaceScatterUpdate", target, starts, updates, axis)
    for batch, start in enumerate(starts):
        np.moveaxis(target, axis, 1)[batch, start : start + 2] = np.moveaxis(updates, axis, 1)[
            batch
        ]
    np.testing.assert_array_equal(result, target)
    assert kernels == {"Scatter": 1}


CACHE, ROWS, STARTS = zeros(2, 4, 3), zeros(2, 2, 3), int32([0, 2])
MANY = 49_097  # int32 indices: one more than fits.

REFUSALS = {
    "int32 at positions": ("aclnnScatterNdUpdate", STARTS, int32([[0]]), int32([1])),
    "positions of rank 1": ("aclnnScatterNdUpdate", CACHE, int32([0]), zeros(4, 3)),
    "updates that would broadcast": ("aclnnScatterNdUpdate", CACHE, int32([[0]]), zeros(1, 1, 3)),
    "positions beyond int32": (
        "aclnnScatterNdUpdate",
        Tensor([2**16, 2**15], FLOAT),
        int32([[0, 0]]),
        zeros(1),
    ),
    "starts on the first axis": ("aclnnInplaceScatterUpdate", CACHE, STARTS, CACHE, 0),
    "one start for all": ("aclnnInplaceScatterUpdate", CACHE, int32([0]), ROWS, 1),
    "starts in unaligned rows": ("aclnnInplaceScatterUpdate", CACHE, STARTS, zeros(2, 4, 1), 2),
    "too many starts": (
        "aclnnInplaceScatterUpdate",
        zeros(MANY, 8),
        zeros(MANY, dtype=int32),
        zeros(MANY, 1),
        1,
    ),
    "a range that rounds": ("aclnnArange", real(0.5), real(2), real(1), zeros(2)),
    "the greatest int32": ("aclnnMaxDim", STARTS, 0, True, int32([0]), int32([0])),
}


@pytest.mark.parametrize("call", REFUSALS.values(), ids=REFUSALS)
def test_refusals(card, call):
    with pytest.raises(Refused, match=r"^161002: \w"):
        card.call(*call)


@pytest.mark.parametrize(
    "call",
    [
        ("aclnnScatterNdUpdate", CACHE, int32([[0, 4]]), zeros(1, 3)),
        ("aclnnInplaceScatterUpdate", CACHE, int32([0, 3]), ROWS, 1),
    ],
)
def test_nothing_is_clamped(card, call):
    with pytest.raises(Refused, match=f"^507015: {call[0]}"):
        card.call(*call)


def test_ranges(card):
    (counted,) = card.call("aclnnArange", real(2), real(9), real(3), zeros(3))
    assert counted.tolist() == [2, 5, 8]


@pytest.mark.parametrize("axis", [0, 1])
def test_the_first_of_the_greatest(card, axis):
    x = np.round(random((40, 40)))
    greatest, index = card.call("aclnnMaxDim", x, axis, False, zeros(40), zeros(40, dtype=int32))
    assert greatest.tolist() == x.max(axis).tolist() and index.tolist() == x.argmax(axis).tolist()
