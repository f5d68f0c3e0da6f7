"""scatter, as updates to rows.

As in XLA, a window that is partly out of range is dropped whole, and the last of several
assignments to an element wins.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from xla_lowering.decompose import row_updates
from xla_lowering.decompose.bodies import bound, map_body
from xla_lowering.decompose.indexing import Windows, corner_of
from xla_lowering.decompose.parts import join, split
from xla_lowering.decompose.row_updates import Combine, Rows
from xla_lowering.decompose.tables import canonicalises, decomposes
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.attributes import Indexing
from xla_lowering.ir.graph import Graph, monoid_of
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.spec.definition import Outputs, Regions
from xla_lowering.ir.starts import clamp_start, start_vectors
from xla_lowering.ir.value import Value, bundle


def _on_parts(body: Graph) -> Combine:
    types = [parameter.dtype for parameter in body.parameters]
    return lambda *parts: split(*map_body(body, *join(parts, types)))


def _update_rows(
    body: Graph, xs: Sequence[Value], rows: Rows, updates: Sequence[Value], unique: bool
) -> list[Value]:
    result, kind = body.results[0], monoid_of(body)
    if body.results == body.parameters[len(body.results) :]:
        if not unique and any(each.layout.strides[1] for each in updates):
            rows = row_updates.last_of_each(rows, xs[0].shape[1])
        return [row_updates.assign(x, rows, each) for x, each in zip(xs, updates)]
    is_native = result.dtype.acl is not None
    if is_native or result.dtype.is_complex:
        if (result.op, result.operands) == ("subtract", body.parameters):
            kind, updates = "add", [-each for each in updates]
        if kind == "add":
            return [row_updates.add(x, rows, each) for x, each in zip(xs, updates)]
    if unique:
        update = row_updates.update_distinct
    elif kind and is_native:
        update = row_updates.update_associatively
    else:
        update = row_updates.update_in_turn
    return update(xs, rows, updates, _on_parts(body))


def _within_bounds(
    shape: Shape, sizes: Shape, starts: Mapping[int, Value], batch: Shape, indexed: Sequence[int]
) -> tuple[dict[int, Value], Value]:
    """The starts, clamped, and whether each window was in range as it stood."""
    dtype = dtypes.index_type(math.prod(shape) + 1)
    clamped = {axis: start.astype(dtype) for axis, start in starts.items()}
    kept = ops.full(batch, True, dtypes.BOOL)
    for axis in indexed:
        clamped[axis] = clamp_start(starts[axis], shape[axis] - sizes[axis], dtype)
        kept = kept & clamped[axis].astype(starts[axis].dtype).eq(starts[axis])
    return clamped, kept


def _sizes(x: Value, updates: Value, indexing: Indexing) -> Shape:
    """A window's extent along each axis of `x`."""
    inserted = indexing.collapsed_slice_dims + indexing.operand_batching_dims
    extents = (updates.shape[axis] for axis in indexing.offset_dims)
    return tuple(1 if axis in inserted else next(extents) for axis in range(x.rank))


@canonicalises("scatter")
def one_window(
    out: Value,
    captures: Value,
    indices: Value,
    *arrays: Value,
    outputs: Outputs,
    regions: Regions,
    indexing: Indexing,
    unique: bool,
) -> Value | None:
    xs, updates = arrays[: len(outputs)], arrays[len(outputs) :]
    if not xs[0].size or not updates[0].size:
        return bundle(xs)
    starts, batch = start_vectors(indices, indexing)
    if math.prod(batch) > 1:
        return None
    sizes = _sizes(xs[0], updates[0], indexing)
    starts, kept = _within_bounds(xs[0].shape, sizes, starts, batch, indexing.start_index_map)
    corner = corner_of(starts, len(sizes))
    old = [ops.dynamic_slice(x, corner, sizes) for x in xs]
    new = map_body(bound(regions[0], captures), *old, *(x.reshape(*sizes) for x in updates))
    chosen = [ops.select(kept.reshape(), b, a) for a, b in zip(old, new)]
    return bundle([ops.dynamic_update_slice(x, y, corner) for x, y in zip(xs, chosen)])


def by_rows(
    update_rows: Callable[..., list[Value]],
    out: Value,
    captures: Value,
    indices: Value,
    *arrays: Value,
    outputs: Outputs,
    regions: Regions,
    indexing: Indexing,
    unique: bool,
) -> Value:
    xs, updates = split(*arrays[: len(outputs)]), split(*arrays[len(outputs) :])
    shape, sizes = xs[0].shape, _sizes(xs[0], updates[0], indexing)
    starts, batch = start_vectors(indices, indexing)
    starts, kept = _within_bounds(shape, sizes, starts, batch, indexing.start_index_map)

    windows, count = Windows.at(shape, sizes, starts, batch), math.prod(batch)
    index = windows.index.reshape(count, -1)
    rows = Rows(index.reshape(-1), kept.reshape(count, 1).broadcast_to(index.shape).reshape(-1))
    xs = [views.around(x, windows.first, windows.end) for x in xs]
    outer, _, inner = xs[0].shape
    order = sorted(range(updates[0].rank), key=indexing.offset_dims.__contains__)
    updates = [each.transpose(order).reshape(count, outer, -1) for each in updates]
    updates = [views.move_axis(each, 1, 0).reshape(outer, index.size, inner) for each in updates]
    results = update_rows(bound(regions[0], captures), xs, rows, updates, unique)
    return bundle(join([x.reshape(*shape) for x in results], [of.dtype for of in outputs]))


decomposes("scatter")(functools.partial(by_rows, _update_rows))
