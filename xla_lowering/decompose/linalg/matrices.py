"""What the decompositions share. Each function takes real and complex values alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xla_lowering.ir import control, dtypes, ops, views
from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.value import Value, make


def real_type(dtype: DType) -> DType:
    return {dtypes.C64: dtypes.F32, dtypes.C128: dtypes.F64}.get(dtype, dtype)


def parts(x: Value) -> list[Value]:
    """The real part, and the imaginary one if the type has it."""
    if not x.dtype.is_complex:
        return [x]
    return [make(op, [x], real_type(x.dtype), x.shape) for op in ("real", "imag")]


def from_parts(real: Value, imag: Value | None = None) -> Value:
    if imag is None:
        return real
    dtype = dtypes.C64 if real.dtype is dtypes.F32 else dtypes.C128
    return make("complex", [real, imag], dtype, real.shape)


def real(x: Value) -> Value:
    return parts(x)[0]


def conjugate(x: Value) -> Value:
    first, *rest = parts(x)
    return from_parts(first, *(-part for part in rest))


def taxicab(x: Value) -> Value:
    """|real| + |imag|: the size by which LAPACK chooses a pivot."""
    first, *rest = map(abs, parts(x))
    return sum(rest, first)


def abs_squared(x: Value) -> Value:
    first, *rest = (part * part for part in parts(x))
    return sum(rest, first)


def scaled(x: Value, by: Value | float) -> Value:
    """The product of `x` and a real number."""
    return from_parts(*(part * by for part in parts(x)))


def divide(x: Value, by: Value) -> Value:
    """`by` may be real where `x` is complex. This spares complex division its many limits."""
    if not by.dtype.is_complex:
        return from_parts(*(part / by for part in parts(x)))
    size = taxicab(by)
    unit = divide(by, size)
    return divide(x * divide(conjugate(unit), abs_squared(unit)), size)


def nonzero(x: Value) -> Value:
    """`x` with 1 in place of 0: a divisor for what is 0 wherever `x` is."""
    return ops.select(x.eq(0), 1, x)


def norm(x: Value, axes: Sequence[int]) -> Value:
    """The Euclidean norm, which keeps `axes`. No square on the way overflows or vanishes."""
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    scale = nonzero(ops.reduce(taxicab(x), "maximum", axes).reshape(*shape))
    squares = ops.reduce(abs_squared(divide(x, scale)), "add", axes)
    return scale * ops.apply("sqrt", squares.reshape(*shape))


def power_of_two(size: Value) -> Value:
    """Returns a normal float32 by which to scale numbers of this size, with no rounding."""
    exponent = size.bitcast(dtypes.I32) & 0x7F800000
    return ops.clamp(exponent, 1 << 23, 253 << 23).bitcast(dtypes.F32)


def row_index(a: Value) -> Value:
    return ops.iota([a.shape[1], 1], 0)


def column_index(a: Value) -> Value:
    return ops.iota([a.shape[2]], 0)


def identity(shape: Sequence[int], dtype: DType) -> Value:
    ones = ops.iota([shape[-2], 1], 0).eq(ops.iota(shape[-1:], 0))
    return ones.astype(dtype).broadcast_to(shape)


def diagonal(a: Value) -> Value:
    batch, rows, columns = a.shape
    return views.strided(a, (batch, min(rows, columns)), (rows * columns, columns + 1))


def transpose(a: Value) -> Value:
    return a.transpose([0, 2, 1])


def adjoint(a: Value) -> Value:
    return transpose(conjugate(a))


def hermitian(a: Value, lower: bool) -> Value:
    """The Hermitian matrix of which `a` holds one triangle."""
    rows, columns = row_index(a), column_index(a)
    mirrored = ops.select(rows > columns if lower else rows < columns, a, adjoint(a))
    return ops.select(rows.eq(columns), real(a).astype(a.dtype), mirrored)


def product(a: Value, b: Value) -> Value:
    return ops.matmul(a, b, precision="HIGHEST")


def padded(a: Value, rows: int, columns: int) -> Value:
    """`a` in the top left corner of a matrix of zeros."""
    return ops.pad(a, 0, [(0, 0, 0), (0, rows - a.shape[1], 0), (0, columns - a.shape[2], 0)])


def repeat(count: int, body: control.Body, initial: Sequence[Value]) -> list[Value]:
    """`control.for_loop`, but with no loop for fewer than two trips."""
    if count > 1:
        return control.for_loop(count, body, initial)
    return list(body(ops.constant(0, dtypes.I32), *initial) if count == 1 else initial)


def everywhere(condition: Value) -> Value:
    """For each member of the batch, whether `condition` holds throughout."""
    return ops.reduce(condition, "and", range(1, condition.rank))


def nan_unless(succeeded: Value, x: Value) -> Value:
    """JAX reports a failure by filling that member of the batch with NaN."""
    succeeded = views.broadcast_in_dim(succeeded, x.shape, [0])
    return from_parts(*(ops.select(succeeded, part, math.nan) for part in parts(x)))
