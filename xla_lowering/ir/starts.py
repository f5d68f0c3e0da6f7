"""Where the windows of a gather or a scatter start."""

from __future__ import annotations

from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.attributes import Indexing
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.value import Value


def start_vectors(indices: Value, indexing: Indexing) -> tuple[dict[int, Value], Shape]:
    """The starts of a gather or scatter, by the operand's axis and unclamped, and their shape."""
    dim = indexing.index_vector_dim
    indices = indices[..., None] if dim == indices.rank else indices
    batch = ops.with_extent(indices.shape, dim)
    starts = {axis: views.along(indices, dim, i) for i, axis in enumerate(indexing.start_index_map)}
    for axis, own in zip(indexing.operand_batching_dims, indexing.start_indices_batching_dims):
        starts[axis] = ops.iota(batch, own - (own > dim))
    return starts, batch


def clamp_start(start: Value, greatest: int, dtype: dtypes.DType) -> Value:
    """`start`, of any integer type, brought into [0, greatest] as a `dtype`."""
    if greatest == 0:
        return ops.full(start.shape, 0, dtype)
    if start.dtype.bits < dtype.bits:
        start = start.astype(dtype)
    return ops.clamp(start, 0, min(greatest, start.dtype.highest)).astype(dtype)
