"""ragged_dot, as a loop over its groups."""

from __future__ import annotations

from xla_lowering.decompose.scan import scan
from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import control, dtypes, ops
from xla_lowering.ir.attributes import Contraction, Precision
from xla_lowering.ir.value import Value, make


def countable(sizes: Value) -> Value:
    """The same numbers, in int32 or int64."""
    fits = sizes.dtype.highest <= dtypes.I32.highest
    return sizes.astype(dtypes.I32 if fits else dtypes.I64)


@decomposes("ragged_dot")
def ragged_dot(out: Value, x: Value, y: Value, sizes: Value, *, precision: Precision) -> Value:
    rows = x.shape[0]
    sizes = ops.clamp(countable(sizes), 0, rows).astype(dtypes.index_type(rows * sizes.size))
    ends = scan(sizes, "add", 0, reverse=False)
    row = ops.iota([rows, 1], 0, ends.dtype)

    def product(a: Value, b: Value) -> Value:
        axes, shape = Contraction((), (1,), (), (0,)), out.shape[-2:]
        return make("dot_general", [a, b], out.dtype, shape, axes=axes, precision=precision)

    def step(group: Value, result: Value) -> list[Value]:
        inside = (ops.take(ends - sizes, group, 0) <= row) & (row < ops.take(ends, group, 0))
        if y.rank == 3:
            return [ops.select(inside, product(x, ops.take(y, group, 0)), result)]
        a, b = (ops.select(inside, each, 0) for each in (x, y))
        return [ops.put(result, group, product(a.transpose([1, 0]), b), 0)]

    return control.for_loop(sizes.size, step, [ops.full(out.shape, 0, out.dtype)])[0]
