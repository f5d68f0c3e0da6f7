"""Loops that take a slab at a time of what is too large for the chip.

Each computes its slabs from the inputs, so what two of them share is loaded twice.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from xla_lowering.codegen.pallas.slicing import Slicer, largest_part
from xla_lowering.codegen.tiles.conversions import working_type
from xla_lowering.ir import control, ops
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.value import Rules, Value, make

_DEEPEST_BYTES = 1024  # Of a row of a product's left factor.
_SLICES = "view", "convert", "dynamic_slice"


def stored(array: Value, block: Value, corner: Sequence[Value], most: int) -> Value:
    """Returns the array with this block in it, computed `most` elements at a time."""
    if block.size <= most:
        return ops.dynamic_update_slice(array, block, corner)
    axis = next(axis for axis, n in enumerate(block.shape) if n > 1)
    size = _slab(block, axis, most)

    def slab(i: Value, array: Value) -> list[Value]:
        starts = [x + i * size if a == axis else x for a, x in enumerate(corner)]
        return [stored(array, Slicer(i * size, size).of(block, axis), starts, most)]

    return control.for_loop(block.shape[axis] // size, slab, [array])[0]


def rules(most: int) -> Rules:
    """Returns those for products, and for reductions of more elements than this."""
    reduce = functools.partial(_reduce, most)
    return Rules({"matmul": [_by_a_vector, _product], "reduce": [reduce]})


def _slab(x: Value, axis: int, most: int) -> int:
    return largest_part(x.shape[axis], most * x.shape[axis] // x.size)


def _reduce(most: int, out: Value, x: Value, *, kind: str, axes: Sequence[int]) -> Value | None:
    if x.size <= most or _source(x).op == "result":
        return None
    axis = next(axis for axis in axes if x.shape[axis] > 1)
    size, dtype = _slab(x, axis, most), working_type(x.dtype)

    def slab(i: Value, total: Value) -> list[Value]:
        part = Slicer(i * size, size).of(x, axis).astype(dtype)
        return [ops.apply(kind, total, ops.reduce(part, kind, axes))]

    start = ops.full(out.shape, ops.identity(kind, dtype), dtype)
    return control.for_loop(x.shape[axis] // size, slab, [start])[0].astype(out.dtype)


def is_by_a_vector(product: Value) -> bool:
    return 1 in (*product.shape[1:], product.operands[0].shape[2])


def _by_a_vector(out: Value, a: Value, b: Value, *, precision: str) -> Value | None:
    if not is_by_a_vector(out):
        return None
    products = a.astype(F32)[..., None] * b.astype(F32)[:, None]
    return ops.reduce(products, "add", [2]).astype(out.dtype)


def _product(out: Value, a: Value, b: Value, *, precision: str) -> Value | None:
    """Long factors that are only read stay in memory, and pass through the cube in parts."""
    depth, most = a.shape[2], _DEEPEST_BYTES // a.dtype.itemsize
    if depth <= most or any(_source(x).op != "parameter" for x in (a, b)):
        return None
    if (size := largest_part(depth, most // 2)) == 1:
        return None

    def slab(i: Value, total: Value) -> list[Value]:
        slicer = Slicer(i * size, size)
        factors = [slicer.of(a, 2), slicer.of(b, 1)]
        return [total + make("matmul", factors, F32, out.shape, precision=precision)]

    return control.for_loop(depth // size, slab, [ops.full(out.shape, 0, F32)])[0].astype(out.dtype)


def _source(x: Value) -> Value:
    while x.op in _SLICES:
        x = x.operands[0]
    return x
