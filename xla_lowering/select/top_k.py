"""top_k of floats: by one sort, or by sorting only the best blocks of each row.

aclnnTopk is no candidate. It promises nothing about ties, so it would have to run twice, and each
run takes a card about as long as a sort.
"""

from __future__ import annotations

from collections.abc import Iterator

from xla_lowering.decompose import row_order
from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, FLOATS, I32, I64
from xla_lowering.ir.spec.definition import Outputs
from xla_lowering.ir.value import Type, Value, bundle, make_many
from xla_lowering.select.tables import offers


@offers("top_k")
def top_k(out: Value, x: Value, *, outputs: Outputs, largest: bool) -> Iterator[Value]:
    if x.dtype not in FLOATS or x.shape[-1] == 1:
        return
    rows, shape = x.reshape(-1, x.shape[-1]), outputs[0].shape
    keys = row_order.float32_key(rows.astype(F32), total_order=True)
    _, whole = make_many("sort", [keys], [keys.type, Type(I64, keys.shape)], descending=largest)
    by_blocks = row_order.top_k(rows, shape[-1], largest, cheap_to_sort=rows.size // 2)
    for order in whole[:, : shape[-1]], by_blocks:
        results = ops.take_from_rows(rows, order), order.astype(I32)
        yield bundle([each.reshape(*shape) for each in results])
