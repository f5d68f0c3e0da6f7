"""Pooling and its gradients, against torch in float64."""

import numpy as np
import pytest
from numpy import float16, float32, int32
from support import random
from support.operator_calls import assert_close
from support.simulator_abi import Refused

torch = pytest.importorskip("torch")
functional = torch.nn.functional

# The input's shape, the kernel, the stride, the padding and ceil_mode.
CASES = {
    "a few planes": ((3, 1, 1, 9, 41), [1, 2, 3], [1, 1, 2], [0, 1, 1], False),
    "half a bundle": ((9, 1, 1, 7, 7), [1, 2, 2], [1, 2, 2], [0], True),
    "bundles and a tail": ((331, 1, 1, 23, 29), [1, 3, 3], [1, 2, 2], [0, 1, 1], False),
    "one window": ((17, 1, 1, 3, 5), [1, 3, 5], [1], [0], False),
    "gaps": ((5, 7, 1, 11, 13), [1, 2, 1], [1, 3, 4], [0], False),
    "volumes": ((2, 11, 5, 6, 7), [3, 2, 4], [2, 1, 3], [1, 0, 2], True),
    "long rows": ((16, 1, 1, 3, 90), [1, 2, 5], [1], [0, 0, 2], False),
}
cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@cases
@pytest.mark.parametrize("dtype", [float32, float16])
def test_maxima(card, case, dtype):
    shape, kernel, stride, padding, ceil_mode = case
    x = (random(shape, np.int8) // 32).astype(dtype)  # With ties.
    wide, window = torch.tensor(x.astype(float), requires_grad=True), (kernel, stride, padding, [1])
    y, at = functional.max_pool3d(wide, *window, ceil_mode, return_indices=True)
    dy = (random(y.shape, np.int8, 1) // 32).astype(dtype)
    ours = card.call("aclnnMaxPool3dWithArgmax", x, *window, ceil_mode, dy, dy.astype(int32))
    np.testing.assert_array_equal(ours[0], y.detach())
    np.testing.assert_array_equal(ours[1], at)
    (dx,) = card.call("aclnnMaxPool3dWithArgmaxBackward", dy, x, ours[1], *window, ceil_mode, x)
    np.testing.assert_array_equal(dx, torch.autograd.grad(y, wide, torch.tensor(dy).double())[0])


@cases
def test_averages(card, case):
    x, window = random(case[0]), (*case[1:], True, 3)
    wide = torch.tensor(x.astype(float), requires_grad=True)
    y = functional.avg_pool3d(wide, *window)
    dy = random(y.shape, seed=1)
    assert_close(*card.call("aclnnAvgPool3d", x, *window, dy), y.detach())
    (dx,) = card.call("aclnnAvgPool3dBackward", dy, x, *window, x)
    assert_close(dx, torch.autograd.grad(y, wide, torch.tensor(dy).double())[0])


@pytest.mark.parametrize("planes", [1, 19])
def test_nan_loses_and_alone_has_no_position(card, planes):
    x = np.tile(float32([np.nan, 1, 2, np.nan, np.nan, -np.inf]), (planes, 1, 1, 1, 1))
    window, pooled = (
        ([1, 1, 2], [1, 1, 2], [0], [1], False),
        np.zeros((planes, 1, 1, 1, 3), float32),
    )
    y, at = card.call("aclnnMaxPool3dWithArgmax", x, *window, pooled, pooled.astype(int32))
    assert (y == [1, 2, -np.inf]).all() and (at == [1, 2, -1]).all()
    with pytest.raises(Refused, match="an index is out of range"):
        card.call("aclnnMaxPool3dWithArgmaxBackward", y, x, at, *window, x)
