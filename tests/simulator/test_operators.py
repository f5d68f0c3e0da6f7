"""The simulator refuses what a 910B refuses, and is unhelpful where the vendor promises nothing."""

import struct

import numpy as np
import pytest
from numpy import bool_, float32, float64, inf, int8, int16, int32, nan, uint8, uint32
from support.declarations import CONSTANTS, OPERATORS
from support.simulator_abi import Refused, Scalar, Tensor

ONE = Scalar(CONSTANTS["ACL_INT32"], struct.pack("i", 1))
FLOAT = CONSTANTS["ACL_FLOAT"]


def zeros(*shape, dtype=float32):
    return np.zeros(shape, dtype)


U32, F64, FLAGS = zeros(2, dtype=uint32), zeros(2, dtype=float64), zeros(2, dtype=bool_)
X = zeros(2)
HUGE = Tensor([2**20 + 1, 2**12], FLOAT)


def long_row(**view):
    """A transposed convolution into a row of 4098."""
    nchw = CONSTANTS["ACL_FORMAT_NCHW"]
    x, kernel = Tensor([1, 2, 1, 2049], FLOAT, nchw, **view), Tensor([2, 1, 1, 2], FLOAT, nchw)
    window = [1, 2], [0, 0], [1, 1], True, [0, 0], 1
    return "aclnnConvolution", x, kernel, None, *window, Tensor([1, 1, 1, 4098], FLOAT, nchw), 0


REFUSALS = {
    "unsigned addition": ("aclnnAdd", U32, U32, ONE, U32),
    "unsigned xor": ("aclnnBitwiseXorTensor", U32, U32, U32),
    "unsigned equality": ("aclnnEqTensor", U32, U32, FLAGS),
    "int16 remainder": ("aclnnFmodTensor", *[zeros(2, dtype=int16)] * 3),
    "float64 tanh": ("aclnnTanh", F64, F64),
    "float64 nan_to_num": ("aclnnNanToNum", F64, 0.0, 0.0, 0.0, F64),
    "integer matmul": ("aclnnMm", *[zeros(2, 2, dtype=int32)] * 3, 0),
    "mixed types": ("aclnnMul", X, F64, F64),
    "rank 9": ("aclnnNeg", *[zeros(*[1] * 9)] * 2),
    "shapes that do not broadcast": ("aclnnMul", X, zeros(3), zeros(3)),
    "an output of the wrong shape": ("aclnnMul", X, X, zeros(1, 2)),
    "float64 broadcast along six axes": (
        "aclnnMul",
        *(zeros(*pair * 3, dtype=float64) for pair in ((1, 2), (2, 1), (2, 2))),
    ),
    "the maximum of nothing": ("aclnnAmax", zeros(2, 0), [1], False, X),
    "a repeated axis": ("aclnnReduceSum", zeros(2, 2), [0, -2], False, FLOAT, X),
    "an index of rank 2": ("aclnnIndexSelect", X, 0, zeros(1, 2, dtype=int32), X),
    "a negative stride": ("aclnnNeg", Tensor([2], FLOAT, strides=[-1], offset=1), X),
    "a view beyond its storage": ("aclnnNeg", Tensor([2], FLOAT, offset=1), X),
    "a strided bool cast": (
        "aclnnCast",
        Tensor([2], CONSTANTS["ACL_BOOL"], strides=[2], storage=[4]),
        FLOAT,
        X,
    ),
    "a long transposed convolution of a view": long_row(strides=[4098, 1, 4098, 2]),
    "a shift by a count of rank 0": ("aclnnRightShift", U32, uint32(1), U32),
    "an on value that is a view": (
        "aclnnOneHot",
        int32([0]),
        1,
        Tensor([1], FLOAT, strides=[2], offset=1, storage=[4]),
        zeros(1),
        -1,
        zeros(1, 1),
    ),
    "an addition past 2^32 elements": (
        "aclnnIndexAdd",
        HUGE,
        0,
        int32([0]),
        zeros(1, 2**12),
        ONE,
        HUGE,
    ),
    "formats that differ": ("aclnnCat", [Tensor([1], FLOAT), Tensor([1], FLOAT, format=0)], 0, X),
}


@pytest.mark.parametrize("call", REFUSALS.values(), ids=REFUSALS)
def test_refusals(card, call):
    with pytest.raises(Refused, match=r"^161002: \w"):
        card.call(*call)


def test_a_long_transposed_convolution_takes_dense_operands(acl):
    assert acl.prepare(*long_row())[1]


@pytest.mark.parametrize("operator", OPERATORS)
def test_null_arguments_are_refused(acl, operator):
    handles = ("In", "Out", "Ins", "Outs", "Scalar", "Ints", "Bools")
    with pytest.raises(Refused, match=r"^16100[12]"):
        acl.prepare(operator, *(None if kind in handles else 0 for kind in OPERATORS[operator]))


FAULTS = {
    "an index past the end": ("aclnnIndexSelect", X, 0, int32([0, 2]), X),
    "a negative index": ("aclnnIndexSelect", X, 0, int32([0, -1]), X),
    "a store past the end": ("aclnnInplaceIndexCopy", X, 0, int32([0, 2]), X),
    "a logarithm with short last axes": ("aclnnLog", *[zeros(250_001, 2, 2)] * 2),
}


@pytest.mark.parametrize("call", FAULTS.values(), ids=FAULTS)
def test_faults(card, call):
    with pytest.raises(Refused, match=f"^507015: {call[0]}"):
        card.call(*call)


def cast(x, dtype):
    return "aclnnCast", x, CONSTANTS[f"ACL_{dtype.__name__.upper()}"], zeros(1, dtype=dtype)


# A call, and the answer that StableHLO would like.
UNKINDNESSES = {
    "NaN in maximum": (("aclnnMaximum", float32([nan]), float32([1]), zeros(1)), nan),
    "NaN in a minimum": (("aclnnAmin", float32([1, nan]), [0], True, zeros(1)), nan),
    "division by zero": (("aclnnFloorDivide", int32([7]), int32([0]), int32([0])), -1),
    "a large quotient": (
        ("aclnnFloorDivide", int32([2**30 + 1]), int32([1]), int32([0])),
        2**30 + 1,
    ),
    "a large remainder": (("aclnnFmodTensor", float32([1e9]), float32([7]), zeros(1)), 6),
    "a remainder by zero": (("aclnnFmodTensor", float64([1]), float64([0]), float64([0])), nan),
    "a large running minimum": (
        ("aclnnCummin", int32([2**24 + 1]), 0, int32([0]), int32([0])),
        2**24 + 1,
    ),
    "a long left shift": (("aclnnLeftShift", int32([1]), int32([32]), int32([1])), 0),
    "a long right shift": (("aclnnRightShift", uint8([255]), uint8([8]), uint8([0])), 0),
    "a float out of range": (cast(float32([inf]), int32), 2**31 - 1),
    "int32 to int8": (cast(int32([4097]), int8), 1),
    "the sign of a rounded zero": (("aclnnRound", float32([-0.25]), zeros(1)), -0.0),
    "the sine of a large angle": (("aclnnSin", float32([1e8]), zeros(1)), np.sin(1e8)),
    "the tangent of a large angle": (("aclnnTan", float32([1e5]), zeros(1)), np.tan(1e5)),
    "a negative label": (("aclnnOneHot", int32([-1]), 1, int32(1), int32(0), -1, int32([[7]])), 0),
}


@pytest.mark.parametrize(("call", "kind"), UNKINDNESSES.values(), ids=UNKINDNESSES)
def test_unspecified_answers_are_not_the_convenient_ones(card, call, kind):
    answer, *_ = card.call(*call)
    close = np.allclose(answer, kind, rtol=0, atol=0.01, equal_nan=True)
    assert not (close and np.signbit(answer).all() == np.signbit(kind))
