"""Matrix products in groups, and with factors of int8 or int4."""

from __future__ import annotations

from typing import Any

from xla_lowering.ir.dtypes import BF16, F16, FLOATS, I8
from xla_lowering.target.descriptor import Descriptor, Types
from xla_lowering.target.kernel import Engine
from xla_lowering.target.operators.matmul import is_swapped
from xla_lowering.target.spec import Inner, declare
from xla_lowering.target.spec import OperatorSpec as Op
from xla_lowering.target.trace import Results, Trace


def _grouped(t: Trace, xs: Results, weights: Results, *rest: Any) -> Results:
    """The sizes of the groups are data. This takes it that they cover x, and that none is empty."""
    (x,), (w,), groups, ys = xs, weights, rest[6], rest[-3]
    flops = 2 * x.size * w.shape[-1]
    return t.compute("GroupedMatmul", [x, w, groups], ys, flops=flops, bits=x.dtype.bits)


def _quantised(name: str) -> Inner:
    """The cube works in the type of the first factor."""

    def inner(t: Trace, a: Descriptor, *rest: Any) -> Results:
        *others, y = (each for each in rest if isinstance(each, Descriptor))
        return t.compute(name, [a, *others], [y], flops=2 * y.size * a.shape[-1], bits=a.dtype.bits)

    return inner


def most_rows_quantised(k: int, n: int, group: int, is_int4: bool, is_transposed: bool) -> int:
    """Returns up to how many rows the product with quantised weights quantises its floats too.

    It then rounds each to 15 bits, or 11 beside int4, of the largest in its row or its group, which
    loses all but the outliers. `group` is 0 for scales by channel. One scale for all is exact.
    """
    if not group:
        return 64 if k % 32 == n % 32 == 0 and (is_transposed or not is_int4) else 0
    fits = group in ((64, 128) if is_int4 else (64,)) and k % group == n % 64 == 0
    return group // 8 if fits and not is_transposed else 0


def _on_cube(name: str, signature: str, types: Types, inner: Inner, rank: int) -> Op:
    def is_free(_: int, x: Descriptor) -> bool:
        return x.rank > 1 and is_swapped(x)

    return Op(name, signature, types, inner, engine=Engine.CUBE, max_rank=rank, free_view=is_free)


# fmt: off
declare(
    _on_cube("aclnnGroupedMatmulV5",
             f"{'Ins ' * 8}In Ins Ins Ins {'int64_t ' * 4}Ints Outs Outs Outs",
             FLOATS, _grouped, 3),
    _on_cube("aclnnQuantMatmulV5", f"{'In ' * 9}bool bool int64_t Out", (I8,),
             _quantised("QuantBatchMatmulV3"), 3),
    _on_cube("aclnnWeightQuantBatchMatmulV2", "In In In In In In In int Out", (F16, BF16),
             _quantised("WeightQuantBatchMatmulV2"), 2),
)
# fmt: on
