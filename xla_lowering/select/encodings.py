"""one_hot, and the gradient of an embedding."""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.matching import Match, Users, either_way
from xla_lowering.ir.value import Value
from xla_lowering.select.library import Out, call
from xla_lowering.select.tables import idioms

_NO_PADDING_ROW = -1


def _labels_and_axis(hot: Value) -> tuple[Value, int] | None:
    """The broadcast labels of which `hot` is the one-hot encoding, and the axis of the classes."""
    if hot.op != "eq" or not hot.operands[0].dtype.is_integer:
        return None
    for labels, classes in either_way(hot):
        counting, (shape, strides, offset) = classes.base, classes.layout
        counting = counting.operands[0] if counting.op == "convert" else counting
        if counting.op != "iota" or offset or sorted(filter(None, strides)) != [1]:
            continue
        axis = strides.index(1)
        fits = shape[axis] <= min(labels.dtype.highest + 1, dtypes.I32.highest)
        if fits and not labels.layout.strides[axis]:
            return labels, axis
    return None


def _alone(x: Value) -> Value:
    """`x` in memory of its own. OneHot's kernel would be shown the whole of a view's base."""
    return (
        x
        if x.base.op == "constant" and x.base.size == 1
        else call("aclnnInplaceCopy", Out(*x.type), x)
    )


@idioms("convert", "select", makes="aclnnOneHot", priority=-1)
def one_hot(out: Value, users: Users) -> Iterator[Match]:
    hot, *branches = out.operands
    if out.dtype not in (*FLOATS, dtypes.I32, dtypes.I64) or not (found := _labels_and_axis(hot)):
        return
    if any(any(x.layout.strides) for x in branches):
        return
    labels, axis = found
    dtype, depth = dtypes.F32 if out.dtype is dtypes.BF16 else out.dtype, out.shape[axis]

    def build(labels: Value, *branches: Value) -> Value:
        on, off = [x[(0,) * x.rank] for x in branches] or [ops.constant(n, dtype) for n in (1, 0)]
        labels = views.along(labels, axis, 0)
        labels = labels.astype(dtypes.I64 if labels.dtype.bits == 64 else dtypes.I32)
        labels = ops.select(labels < 0, depth, labels)  # Only one too large is sure to be all off.
        labels = views.around(labels, axis, axis)[:, 0]
        on, off = (_alone(x.astype(dtype).reshape(1)) for x in (on, off))
        result = Out(dtype, (labels.shape[0], depth, labels.shape[1]))
        encoded = call("aclnnOneHot", labels, depth, on, off, 1, result)
        return encoded.astype(out.dtype).reshape(*out.shape)

    yield Match(out, [labels, *branches], build)


def _is_zero(x: Value) -> bool:
    return all(map(ops.is_zero, x.operands if x.op == "concatenate" else [x]))


@idioms("index_add", makes="aclnnEmbeddingDenseBackward")
def embedding_gradient(out: Value, users: Users) -> Iterator[Match]:
    table, index, updates = out.operands
    outer, rows, width = out.shape
    # The operator moves whole rows, so it would be slow on single elements.
    if out.dtype not in FLOATS or outer > 1 or width == 1 or index.dtype is not dtypes.I32:
        return

    def build(index: Value, updates: Value) -> Value:
        how = (rows, _NO_PADDING_ROW, False, Out(out.dtype, (rows, width)))
        return call("aclnnEmbeddingDenseBackward", updates[0], index, *how)[None]

    if _is_zero(table):
        yield Match(out, [index, updates], build)
