"""Chooses the operator for a product of small integers, and calls that for int8 by int8."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from xla_lowering.decompose.matmul import matrices
from xla_lowering.ir import ops, views
from xla_lowering.ir.attributes import Contraction, Precision
from xla_lowering.ir.dtypes import BF16, F32, FLOATS, HALVES, I8, I32
from xla_lowering.ir.matching import Match, Users
from xla_lowering.ir.value import Value
from xla_lowering.recognise.quantised import Factor, holds, quantised, scaled
from xla_lowering.select.library import Out, call
from xla_lowering.select.matmul import (
    LONGEST_ROW,
    converted,
    is_swapped,
    pieces,
    row_major,
    stored,
    swapped,
)
from xla_lowering.select.quantised_weights import of_weights
from xla_lowering.select.tables import biases, offers, pairs, require
from xla_lowering.target import Target

_OF_BYTES = "aclnnQuantMatmulV5"


@offers.asking("dot_general")
def quantised_product(
    target: Target, out: Value, a: Value, b: Value, *, axes: Contraction, precision: Precision
) -> Value | None:
    depth = math.prod(a.shape[axis] for axis in axes.a_inner)
    left, right = quantised(a), quantised(b)
    if depth <= 1 or not (left or right):
        return None
    a_axes = axes.a_batch, axes.free(0, a.rank), axes.a_inner
    b_axes = axes.b_batch, axes.b_inner, axes.free(1, b.rank)
    is_bytes = lambda x: x.is_plain and holds(I8, x.codes.dtype)
    if left and right and is_bytes(left) and is_bytes(right) and out.dtype.kind in "iuf":
        require(depth <= LONGEST_ROW, f"it sums more than {LONGEST_ROW} products")
        product = _of_bytes(matrices(left.codes, *a_axes), matrices(right.codes, *b_axes))
        return product.astype(out.dtype).reshape(*out.shape)
    if not out.dtype.is_float:
        return None
    is_swap = not right or (left is not None and a.size > b.size)
    x, weight = (b, left) if is_swap else (a, right)
    if is_swap:
        a_axes, b_axes = ((batch, last, first) for batch, first, last in (b_axes, a_axes))
    if not weight or (is_swap and a.size < b.size):
        return None
    require(out.dtype in HALVES, "quantised weights need a result in bfloat16 or float16")
    require(x.dtype is out.dtype, "quantised weights need the other operand in the result's type")
    require(depth <= LONGEST_ROW, f"it sums more than {LONGEST_ROW} products")
    rows = matrices(x, *a_axes)
    require(rows.shape[0] == 1, "quantised weights cannot come in a batch")
    order, free = sum(b_axes, ()), [weight.codes.shape[axis] for axis in b_axes[2]]
    weight = weight.viewed(lambda each: each.transpose(order).reshape(-1, *free))
    product = of_weights(rows[0], weight)
    return (swapped(product) if is_swap else product).reshape(*out.shape)


def _call_on_bytes(a: Value, b: Value, by_row: Value | None, by_column: Value, out: Out) -> Value:
    return call(_OF_BYTES, a, b, by_row, by_column, *[None] * 5, False, False, 0, out)


def _of_bytes(a: Value, b: Value) -> Value:
    a, b = (x[0] if x.shape[0] == 1 else x for x in (converted(a, I8), converted(b, I8)))
    a = stored(a) if a.shape[-2] <= LONGEST_ROW else row_major(a)
    ignored, products = ops.full([1], 1, F32), []
    for piece in [slice(None)] if is_swapped(b) else pieces(b.shape[-1]):
        part = stored(b[..., piece])
        result = Out(I32, (*a.shape[:-1], part.shape[-1]))
        products.append(_call_on_bytes(a, part, None, ignored, result))
    return ops.concatenate(products, -1)


def _vectors(x: Value, divides: bool, shape: Sequence[int]) -> list[tuple[int, Factor]] | None:
    """`x` as a product of vectors, each with the axis of the matrix that it lies along."""
    matrix, strides = x.reshape(*shape), x.layout.strides
    for split in range(x.rank + 1):
        if math.prod(x.shape[:split]) == shape[0] and not any(strides[:split]):
            return [(1, Factor(matrix[0], divides))]
        if math.prod(x.shape[:split]) == shape[0] and not any(strides[split:]):
            return [(0, Factor(matrix[:, 0], divides))]
    node = x.base if x.layout.is_dense and x.size == x.base.size else x
    if node.op != "multiply" or any(each.op != "view" for each in node.operands):
        return None
    first, second = (_vectors(each, divides, shape) for each in node.operands)
    return first and second and first + second


@biases("call", makes=_OF_BYTES)
@pairs("call", makes=_OF_BYTES)
def with_scales(product: Value, users: Users) -> Iterator[Match]:
    """The operator scales its sums by row and by column, if it then rounds them to 16 bits."""
    if product.attrs["operator"] != _OF_BYTES:
        return
    (dtype, shape), (node,) = product.attrs["outputs"][0], users[product]
    vectors: list[tuple[int, Factor]] = []
    last = None
    while dtype is I32 and len(shape) == 2 and (user := users.only(node)) is not None:
        if user.op in ("multiply", "divide") and user.dtype in FLOATS:
            first, second = user.operands
            is_scale = first is node or user.op == "multiply"
            other = second if first is node else first
            if not (more := is_scale and _vectors(other, user.op == "divide", shape)):
                break
            vectors = vectors + more
        elif user.op == "view":
            if not user.layout.is_dense or user.size != node.size:
                break
        elif user.op != "convert" or user.dtype not in FLOATS:
            break
        node = user
        last = (node, vectors) if node.dtype in HALVES else last
    if last:
        yield _scaled_product(*last, *product.operands[:2])


def _scaled_product(out: Value, vectors: Sequence[tuple[int, Factor]], a: Value, b: Value) -> Match:
    shape = a.shape[0], b.shape[1]

    def build(a: Value, b: Value, *values: Value) -> Value:
        factors: tuple[list[Factor], ...] = [], []
        for (axis, factor), value in zip(vectors, values):
            factors[axis].append(factor._replace(value=value))
        rows, columns = (scaled(ops.full([n], 1, F32), each) for n, each in zip(shape, factors))
        by_row = row_major(rows) if factors[0] or out.dtype is not BF16 else None
        by_column = row_major(views.unbroadcast(columns))
        product = _call_on_bytes(a, b, by_row, by_column, Out(out.dtype, shape))
        return product.reshape(*out.shape)

    return Match(out, [a, b, *(factor.value for _, factor in vectors)], build)
