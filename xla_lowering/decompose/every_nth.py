"""`x.at[..., 1::2]`, which JAX writes with an array of indices, as views and a concatenation."""

from __future__ import annotations

import numpy as np

from xla_lowering.decompose.bodies import bound, map_body
from xla_lowering.decompose.tables import canonicalises
from xla_lowering.ir import ops
from xla_lowering.ir.attributes import Indexing
from xla_lowering.ir.evaluate import known_integers
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.spec.definition import Outputs, Regions
from xla_lowering.ir.value import Value, bundle

_SPARSEST = 4  # A scatter of fewer of the elements costs less than a copy of them all.


def _as_a_slice(x: Value, indices: Value, indexing: Indexing, part: Value) -> slice | None:
    """Returns the slice `first::step` for which `part` is like `x[..., first::step]`."""
    last = x.rank - 1
    is_along_the_last = indexing.start_index_map == indexing.collapsed_slice_dims == (last,)
    is_whole = indexing.offset_dims == tuple(range(last)) and part.shape[:-1] == x.shape[:-1]
    if not (is_along_the_last and is_whole and part.rank == x.rank and part.size):
        return None
    step, rest = divmod(x.shape[-1], indices.size)
    if rest or not 1 < step <= _SPARSEST or (at := known_integers(indices)) is None:
        return None
    first = int(at.flat[0])
    is_even = first >= 0 and np.array_equal(at.reshape(-1), np.arange(first, x.shape[-1], step))
    return slice(first, None, step) if is_even else None


@canonicalises("gather", priority=-1)
def read(out: Value, x: Value, indices: Value, *, indexing: Indexing, sizes: Shape) -> Value | None:
    every = _as_a_slice(x, indices, indexing, out)
    return None if every is None else x[..., every]


@canonicalises("scatter", priority=-1)
def update(
    out: Value,
    captures: Value,
    indices: Value,
    *arrays: Value,
    outputs: Outputs,
    regions: Regions,
    indexing: Indexing,
    unique: bool,
) -> Value | None:
    x, updates = arrays[0], arrays[-1]
    if len(outputs) > 1 or (every := _as_a_slice(x, indices, indexing, updates)) is None:
        return None
    parts = [x[..., first :: every.step] for first in range(every.step)]
    (parts[every.start],) = map_body(bound(regions[0], captures), x[..., every], updates)
    return bundle([ops.stack(parts, -1).reshape(*x.shape)])
