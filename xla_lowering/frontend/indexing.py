"""The dynamic slices, gather and scatter."""

from __future__ import annotations

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import imports
from xla_lowering.ir.attributes import Indexing
from xla_lowering.ir.value import Value


@imports("dynamic_slice", "dynamic_update_slice")
def dynamic(op: Op, *operands: Value) -> Value:
    return op.make(op.name, operands)


def _indexing(op: Op, attribute: str, *names: str) -> Indexing:
    numbers = op.fields(attribute)
    return Indexing._make([*map(numbers, names), sum(numbers("index_vector_dim"))])


@imports("gather")
def gather(op: Op, x: Value, indices: Value) -> Value:
    indexing = _indexing(op, "dimension_numbers", *Indexing._fields[:-1])
    return op.make("gather", [x, indices], indexing=indexing, sizes=op.ints("slice_sizes"))


@imports("scatter")
def scatter(op: Op, *operands: Value) -> list[Value]:
    (body, captures), types = op.body(), op.types
    indices, *updates = operands[len(types) :]
    arrays = [x.astype(of.dtype) for xs in (operands, updates) for x, of in zip(xs, types)]
    indexing = _indexing(
        op,
        "scatter_dimension_numbers",
        *("update_window_dims", "inserted_window_dims", "input_batching_dims"),
        *("scatter_indices_batching_dims", "scatter_dims_to_operand_dims"),
    )
    unique = "unique_indices" in op and op["unique_indices"].value
    return op.make_many(
        "scatter", [captures, indices, *arrays], regions=(body,), indexing=indexing, unique=unique
    )
