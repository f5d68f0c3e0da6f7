"""Products of int8 by int8, and of 16-bit floats by weights of eight bits or four."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from xla_lowering.decompose.matmul import matrices
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.attributes import Contraction, Precision
from xla_lowering.ir.dtypes import BF16, F16, F32, FLOATS, HALVES, I8, I32, U8
from xla_lowering.ir.matching import Match, Users
from xla_lowering.ir.value import Value
from xla_lowering.recognise.nibbles import nibbles_of
from xla_lowering.recognise.quantised import Factor, Quantised, holds, quantised
from xla_lowering.select.library import Out, call
from xla_lowering.select.matmul import (
    LONGEST_ROW,
    converted,
    is_swapped,
    row_major,
    stored,
    swapped,
)
from xla_lowering.select.tables import biases, offers, pairs, require
from xla_lowering.target import Target

_OF_BYTES, _OF_WEIGHTS = "aclnnQuantMatmulV4", "aclnnWeightQuantBatchMatmulV2"
_GROUP_UNIT = 32
_FEW_ROWS = 256  # With no more, a product waits for its weights and not for the cube.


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
    product = _of_weights(rows[0], weight)
    return (swapped(product) if is_swap else product).reshape(*out.shape)


def _pieces(extent: int) -> list[slice]:
    """As few as the operators can take."""
    size = -(-extent // -(-extent // LONGEST_ROW))
    return [slice(start, start + size) for start in range(0, extent, size)]


def _of_bytes(a: Value, b: Value) -> Value:
    a, b = (x[0] if x.shape[0] == 1 else x for x in (converted(a, I8), converted(b, I8)))
    a = stored(a) if a.shape[-2] <= LONGEST_ROW else row_major(a)
    ignored, products = ops.full([1], 1, F32), []
    for piece in [slice(None)] if is_swapped(b) else _pieces(b.shape[-1]):
        part = stored(b[..., piece])
        result = Out(I32, (*a.shape[:-1], part.shape[-1]))
        products.append(call(_OF_BYTES, a, part, ignored, None, None, None, False, False, result))
    return ops.concatenate(products, -1)


def _scaled(x: Value, factors: Sequence[Factor]) -> Value:
    """Rounded once."""
    wide = x if [each.value.dtype for each in factors] in ([], [x.dtype]) else x.astype(F32)
    for value, divides in factors:
        wide = ops.apply("divide" if divides else "multiply", wide, value.astype(wide.dtype))
    return wide.astype(x.dtype)


def _group_of(parts: Sequence[Value], depth: int) -> int:
    """The most rows in which each is the same, of those that the operator allows. Or 0."""
    for size in (depth, *range(depth // 2 // _GROUP_UNIT * _GROUP_UNIT, 0, -_GROUP_UNIT)):
        grouped = (x.reshape(-1, size, *x.shape[1:]) for x in parts)
        if depth % size == 0 and not any(x.layout.strides[1] for x in grouped):
            return size
    return 0


def _of_weights(x: Value, weight: Quantised) -> Value:
    """[m, k] by [k, ...], as a matrix."""
    (codes, zero, negated, factors), dtype, depth = weight, x.dtype, x.shape[1]
    if dtype is F16:  # A scale that is rounded to float16 may lose most of its bits.
        is_exact = [(each.value.dtype, each.divides) for each in factors] in ([], [(F16, False)])
        require(is_exact, "in float16 the weights need one scale, of that type, as a multiplier")
    else:  # A scale that is the same for each column can go to the other operand.
        moves = lambda value: value.layout.strides[0] and not any(value.layout.strides[1:])
        moved = [Factor(v.reshape(depth, -1)[:, 0], d) for v, d in factors if moves(v)]
        x, factors = _scaled(x, moved), tuple(each for each in factors if not moves(each.value))
    if zero is not None and zero.dtype is not dtype and not zero.dtype.is_integer:
        known = ops.scalar_of(zero)
        require(known is not None and known % 1 == 0, f"the zero points are {zero.dtype.numpy}")
    parts = [each.value for each in factors] + ([] if zero is None else [zero])
    group = _group_of(parts, depth)
    require(group, f"the weights' scales are not by channel, or by groups of {_GROUP_UNIT} rows")
    groups, columns = depth // group, codes.size // depth

    def table(each: Value) -> Value:
        return each.reshape(groups, group, *each.shape[1:])[:, 0].reshape(groups, columns)

    scale = _scaled(
        ops.full((groups, columns), 1, dtype), [Factor(table(v), d) for v, d in factors]
    )
    offset = None if zero is None else table(zero).astype(dtype)
    offset = offset if offset is None or negated else -offset
    x = stored(x) if x.shape[0] <= LONGEST_ROW else row_major(x)
    matrix, products = codes.reshape(depth, columns), []
    for piece in _pieces(columns):
        tables = (each if each is None else each[:, piece] for each in (scale, offset))
        products.append(_call_on_weights(x, matrix[:, piece], *tables))
    return ops.concatenate(products, 1)


def _call_on_weights(x: Value, codes: Value, scale: Value | None, offset: Value | None) -> Value:
    assert scale is not None
    is_transposed = is_swapped(codes)
    turned = swapped if is_transposed else lambda each: each
    rows, length = (lying := turned(codes)).shape
    is_whole = lying.layout.is_dense and codes.size == codes.base.size and length > 8
    shift, step = 0, 1
    if is_whole and length % 8 == 0 and (nibbles := nibbles_of(codes.base)):
        packed, shift = nibbles.packed.bitcast(I8) ^ nibbles.flipped, nibbles.shift
        w = turned(ops.reinterpret(packed, I32, (rows, length // 8)))
    elif is_whole and not is_transposed and _can_read_padded(x, codes):
        w, step = ops.reinterpret(codes, I32, (rows, length // 4)), 2
    elif codes.dtype is U8:
        w, shift = turned(row_major(lying.bitcast(I8) ^ 0x80)), 128
    else:
        w = turned(row_major(lying.astype(I8)))
    if shift:
        offset = ops.full(scale.shape, shift, x.dtype) if offset is None else offset + shift
    tables = [each for each in (scale, offset) if each is not None]
    groups, columns = scale.shape[0], scale.shape[1] * step
    if groups == 1 and not any(any(each.layout.strides) for each in tables):
        tables = [row_major(each[:, :1]) for each in tables]
    else:
        tables = [each[..., None].broadcast_to((*each.shape, step)) for each in tables]
        tables = [turned(row_major(turned(each.reshape(groups, columns)))) for each in tables]
    group = x.shape[1] // groups if groups > 1 else 0
    result = Out(x.dtype, (x.shape[0], columns))
    return call(_OF_WEIGHTS, x, w, *[*tables, None][:2], None, None, None, group, result)[:, ::step]


def _can_read_padded(x: Value, codes: Value) -> bool:
    """An int4 has a byte to itself. The operator can take the idle half for one more column."""
    columns = codes.shape[1]
    fits = columns % 4 == 0 and 2 * columns <= LONGEST_ROW
    return codes.dtype is dtypes.signed(4) and fits and x.shape[0] <= _FEW_ROWS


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
        rows, columns = (_scaled(ops.full([n], 1, F32), each) for n, each in zip(shape, factors))
        by_row = row_major(rows) if factors[0] or out.dtype is not BF16 else None
        scales = row_major(views.unbroadcast(columns)), None, by_row, None
        product = call(_OF_BYTES, a, b, *scales, False, False, Out(out.dtype, shape))
        return product.reshape(*out.shape)

    return Match(out, [a, b, *(factor.value for _, factor in vectors)], build)
