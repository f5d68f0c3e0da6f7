"""take and put."""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.codegen.tiles.instructions import fits_a_lane
from xla_lowering.codegen.tiling.elements import counts
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.dtypes import BOOL, F16, F32, I8, I32, I64
from xla_lowering.ir.value import Value
from xla_lowering.select.library import MAX_RANK, In, Out, call
from xla_lowering.select.tables import offers, selects
from xla_lowering.target import Target

# What is only moved goes as the type of its width that every such operator has on the AI Cores.
_CARRIERS = {1: I8, 2: F16, 4: F32, 8: I64}
_LONGEST_SHORT_ROW = 4
_MOST_IN_COLUMNS = 1 << 18  # Elements of a table.
_FEWEST_TAKEN = 1 << 14  # Rows.


@offers.asking("take")
def by_columns(target: Target, out: Value, x: Value, index: Value, *, axis: int) -> Value | None:
    """Many short rows, such as points in space, are gathered a column at a time.

    A kernel looks those up on the chip. And the result lies by columns, so that the ops which
    follow have full vectors.
    """
    table = views.around(x, axis, axis + 1)
    outer, length, row = table.shape
    is_short = outer == 1 < row <= _LONGEST_SHORT_ROW and x.size <= _MOST_IN_COLUMNS
    if not (target.fuses and is_short and fits_a_lane(x.dtype)):
        return None
    if index.size < max(length, _FEWEST_TAKEN) or counts(index):
        return None
    columns = ops.reinterpret(table[0].transpose([1, 0]), x.dtype, (row, length))
    return ops.take(columns, index, 1).transpose([1, 0]).reshape(*out.shape)


@selects("take")
def take(out: Value, x: Value, index: Value, *, axis: int) -> Iterator[Value]:
    if x.rank > MAX_RANK:
        yield ops.take(views.around(x, axis, axis + 1), index, 1).reshape(*out.shape)
        return
    yield call("aclnnIndexSelect", x, axis, index, Out(*out.type))
    # The operator would copy all of a strided table. Its rows can come whole from the base.
    row, rest = x.layout.strides[axis], views.along(x, axis, 0).layout
    if x.op == "view" and row > 0 and not x.base.size % row:
        first, (least, greatest) = rest.offset // row, rest.bounds
        if least // row == greatest // row and not x.layout._replace(offset=0).is_dense:
            table = x.base.reshape(-1, row)[first : first + x.shape[axis]]
            rows = ops.take(table, index, 0)
            yield views.strided(rows, out.shape, x.layout.strides, rest.offset % row)


@selects("put")
def put(out: Value, x: Value, index: Value, updates: Value, *, axis: int) -> Iterator[Value]:
    carrier = x.dtype if x.dtype in (BOOL, *dtypes.FLOATS) else _CARRIERS[x.dtype.itemsize]
    whole, rows = (views.around(each.bitcast(carrier), axis, axis + 1) for each in (x, updates))
    outer, length, inner = whole.shape

    def finished(result: Value) -> Value:
        return result.reshape(*out.shape).bitcast(out.dtype)

    if index.size == 1 and outer > 1 and carrier not in (BOOL, I64):
        slab = In(whole[None], overwritten=True)
        yield finished(call("aclnnInplaceScatterUpdate", slab, index, rows[None], 2))
    dtype = I32 if x.size <= I32.highest and index.dtype is I32 else I64
    positions = ops.iota([outer, 1], 0, dtype) * length + index.astype(dtype)
    table = In(whole.reshape(-1, inner), overwritten=True)
    yield finished(
        call("aclnnScatterNdUpdate", table, positions.reshape(-1, 1), rows.reshape(-1, inner))
    )
