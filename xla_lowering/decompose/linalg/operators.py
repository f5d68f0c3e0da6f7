"""Builders for the three primitives that stand for operators, in all four of LAPACK's types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xla_lowering.decompose.linalg import matrices
from xla_lowering.ir import ops
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.value import Type, Value, make_many


def _apply(
    op: str, operands: Sequence[Value], shapes: Sequence[Shape], **attrs: Any
) -> list[Value]:
    dtype = operands[0].dtype
    if not dtype.is_complex:
        return make_many(op, operands, [Type(dtype, shape) for shape in shapes], **attrs)
    pairs = [ops.stack(matrices.parts(x), -1) for x in operands]
    results = _apply(op, pairs, [(*shape, 2) for shape in shapes], **attrs)
    return [matrices.from_parts(x[..., 0], x[..., 1]) for x in results]


def solve_triangular(a: Value, b: Value, *, lower: bool, unit_diagonal: bool = False) -> Value:
    if not b.size:
        return b
    if unit_diagonal:
        a = ops.select(matrices.row_index(a).eq(matrices.column_index(a)), 1, a)
    return _apply("triangular_solve", [a, b], [b.shape], lower=lower)[0]


def qr(a: Value, full_matrices: bool) -> list[Value]:
    batch, m, n = a.shape
    k = m if full_matrices else min(m, n)
    if not a.size:
        return [matrices.identity((batch, m, k), a.dtype), ops.full((batch, k, n), 0, a.dtype)]
    return _apply("qr", [a], [(batch, m, k), (batch, k, n)])


def singular_values(a: Value) -> Value:
    batch, m, n = a.shape
    if not a.size:
        return ops.full((batch, min(m, n)), 0, matrices.real_type(a.dtype))
    return matrices.real(_apply("svd", [a], [(batch, min(m, n))])[0])


def svd(a: Value, full_matrices: bool) -> list[Value]:
    batch, m, n = a.shape
    k = min(m, n)
    shapes = [(batch, extent, extent if full_matrices else k) for extent in (m, n)]
    if not a.size:
        return [singular_values(a), *(matrices.identity(shape, a.dtype) for shape in shapes)]
    s, u, v = _apply("svd", [a], [(batch, k), *shapes])
    return [matrices.real(s), u, v]
