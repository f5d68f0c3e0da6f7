"""The kernels inside an operator. The expected ones were worked out from the vendor's sources."""

import collections
import struct

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support.declarations import CONSTANTS
from support.kernel_tally import kernels_run, tally
from support.simulator_abi import Refused, Scalar, Tensor

ONE = Scalar(CONSTANTS["ACL_INT32"], struct.pack("i", 1))
STORAGE = 1 << 18  # Of every tensor, in elements.


def view(dims, strides=None, offset=0, dtype="FLOAT", format="ND", storage=STORAGE):
    dtype, format = CONSTANTS[f"ACL_{dtype}"], CONSTANTS[f"ACL_FORMAT_{format}"]
    return Tensor(list(dims), dtype, format, strides, offset, [storage])


def half(*dims, **how):
    return view(dims, dtype="BF16", **how)


def index(*dims):
    return view(dims, dtype="INT32")


def read(dims, strides, dtype="FLOAT", **how):
    return "aclnnInplaceCopy", view(dims, dtype=dtype), view(dims, strides, dtype=dtype, **how)


def write(dims, strides, dtype="FLOAT"):
    return "aclnnInplaceCopy", view(dims, strides, dtype=dtype), view(dims, dtype=dtype)


def mm(a, b, out="BF16"):
    return "aclnnMm", a, b, view([a.dims[0], b.dims[1]], dtype=out), 0


def addmm(addend):
    return "aclnnAddmm", addend, half(4, 8), half(8, 16), ONE, ONE, half(4, 16), 0


def convolution(x, kernel, out, groups=1, strides=None):
    x, kernel, out = (
        view(x, strides, format="NCHW"),
        *(view(n, format="NCHW") for n in (kernel, out)),
    )
    return (
        "aclnnConvolution",
        x,
        kernel,
        None,
        [1, 1],
        [0, 0],
        [1, 1],
        False,
        [0, 0],
        groups,
        out,
        0,
    )


def add_in_place(axis, dtype):
    target, rows = view([4, 4], dtype=dtype), view([4, 4], dtype=dtype)
    return "aclnnIndexAdd", target, axis, index(4), rows, ONE, target


def average(planes):
    x, out = view([1, planes, 1, 4, 4]), view([1, planes, 1, 2, 2])
    return "aclnnAvgPool3d", x, [1, 2, 2], [1, 2, 2], [0], False, True, 1, out


# A call, and its kernels. "once" says that its executor cannot be repeated.
CASES = {
    "a small copy": (read([8], [1], offset=3), "Memcpy once"),
    "a large copy": (read([100_001], [1]), "TensorMove"),
    "a box": (read([4, 4], [16, 1], offset=18), "Slice"),
    "every other element": (read([4], [2]), "Slice"),
    "the same, of an odd number": (read([4], [2], storage=7), "AsStrided"),
    "a lattice": (read([4, 4], [16, 2]), "StridedSlice"),
    "rows that wrap": (read([4, 4], [16, 1], offset=14), "AsStrided"),
    "windows": (read([4, 4], [1, 1]), "AsStrided"),
    "windows of float64": (read([4, 4], [1, 1], "DOUBLE"), "ViewCopy"),
    "all three steps": (read([4, 2, 4], [1, 0, 16]), "Slice Transpose BroadcastTo"),
    "attention heads": (read([2, 4, 64], [64, 512, 1]), "AsStrided"),
    "narrower heads": (read([2, 4, 32], [32, 512, 1]), "Slice Transpose"),
    "broadcast flags": (read([4, 4], [0, 1], "BOOL"), "Cast BroadcastTo Cast"),
    "a transposed output": (write([4, 8], [1, 4]), "Transpose"),
    "spaced rows": (write([4, 8], [16, 1], "UINT32"), "ViewCopy"),
    "a sum by extents of 1": (("aclnnAdd", view([4, 1]), view([4]), ONE, view([4, 4])), "Add"),
    "a shift by the same": (
        ("aclnnLeftShift", index(4), index(1), index(4)),
        "BroadcastTo LeftShift",
    ),
    "a swapped matrix": (mm(half(8, 4, strides=[1, 8]), half(4, 16)), "MatMul"),
    "a matrix with a pitch": (mm(half(8, 4, strides=[8, 1]), half(4, 16)), "Slice MatMul"),
    "awkward halves": (mm(half(1024, 72), half(72, 16)), "TransData " * 3 + "MatMul"),
    "the same, 256 wide": (mm(half(1024, 72), half(72, 256)), "TransData " * 2 + "MatMul"),
    "the same, into float32": (mm(half(1024, 72), half(72, 16), "FLOAT"), "MatMul"),
    "an outer product": (mm(view([8, 1]), view([1, 8]), "FLOAT"), "Mul"),
    "a bias": (addmm(half(16)), "Cast MatMul"),
    "a whole addend": (addmm(half(4, 16)), "MatMul Cast Add Cast"),
    "channels last": (
        convolution([1, 2, 4, 4], [2, 2, 3, 3], [1, 2, 2, 2], strides=[32, 1, 8, 2]),
        "Transpose TransData TransData Conv2D TransData",
    ),
    "groups": (
        convolution([1, 2, 4, 4], [2, 1, 3, 3], [1, 2, 2, 2], 2),
        "TransData " * 4 + "Conv2D",
    ),
    "one window": (convolution([1, 2, 3, 3], [2, 2, 3, 3], [1, 2, 1, 1]), "BatchMatMul"),
    "an average": (average(4), "Transpose AvgPool3D Transpose"),
    "an average of many planes": (average(300), "AvgPool3D"),
    "rows stored": (
        ("aclnnInplaceIndexCopy", view([4, 4]), 0, index(1), view([1, 4])),
        "ScatterUpdate once",
    ),
    "columns stored": (
        ("aclnnInplaceIndexCopy", view([4, 4]), 1, index(1), view([4, 1])),
        "Transpose Transpose ScatterUpdate Transpose",
    ),
    "rows added": (add_in_place(0, "FLOAT"), "InplaceScatterAdd once"),
    "columns added": (add_in_place(1, "FLOAT"), "InplaceIndexAdd once"),
    "rows of halves added": (add_in_place(0, "BF16"), "Sort InplaceIndexAddWithSorted once"),
    "columns of halves added": (add_in_place(1, "BF16"), "Cast Cast InplaceIndexAdd Cast"),
    "many parts": (("aclnnCat", [view([1]) for _ in range(34)], 0, view([34])), "ConcatD " * 3),
    "a sort down columns": (
        ("aclnnSort", half(4, 4), True, 0, False, half(4, 4), view([4, 4], dtype="INT64")),
        "Cast Transpose Sort Transpose Transpose Cast Cast",
    ),
    "a bare norm": (
        ("aclnnLayerNorm", view([2, 8]), [8], None, None, 1e-5, view([2, 8]), None, None),
        "Fill Fill LayerNormV3",
    ),
}


@pytest.mark.parametrize(("call", "expected"), CASES.values(), ids=CASES)
def test_kernels_of_a_call(card, call, expected):
    flat = [x for each in call for x in (each if isinstance(each, list) else [each])]
    tensors = {id(x): x for x in flat if isinstance(x, Tensor)}.values()
    for tensor in tensors:
        tensor.address = card.put(np.zeros(STORAGE)).address
    size, executor = card.acl.prepare(*call)
    declined = card.acl.aclSetAclOpExecutorRepeatable(executor) != 0
    if declined:
        card.acl.check(card.acl.aclDestroyAclOpExecutor(executor))
        size, executor = card.acl.prepare(*call)
    with tally(card.acl) as kernels:
        card.launch(call[0], size, executor)
    card.wait()
    for tensor in tensors:
        card.acl.check(card.acl.aclrtFree(tensor.address))
    assert kernels + collections.Counter(once=declined) == collections.Counter(expected.split())


def test_the_ai_cpu_cannot_write_wide_unsigned_integers(acl):
    with pytest.raises(Refused, match="AI CPU"):
        acl.prepare(*write([4, 4], [16, 2], "UINT32"))


def test_every_trip_of_a_loop_counts(unfused):
    repeat = lambda x: lax.fori_loop(0, 50, lambda _, x: jnp.tanh(x), x)
    assert kernels_run(repeat, np.ones(8, np.float32))["Tanh"] == 50


def test_a_fused_kernel_counts(fused):
    assert kernels_run(lambda x: jnp.tanh(x) + x, np.ones(8, np.float32)) == {"Fused": 1}
