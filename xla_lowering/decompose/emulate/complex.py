"""Complex arrays, as their real and imaginary parts. Outside a program, the two interleave."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xla_lowering.decompose.emulate.complex_math import FUNCTIONS
from xla_lowering.decompose.emulate.emulation import Emulation
from xla_lowering.errors import Unsupported
from xla_lowering.ir import dtypes, ops
from xla_lowering.ir.attributes import Precision
from xla_lowering.ir.dtypes import DType, part_type
from xla_lowering.ir.value import Type, Value


class Complex(Emulation):
    part_count = 2

    def covers(self, dtype: DType) -> bool:
        return dtype.is_complex

    def join(self, dtype: DType, *parts: Value) -> Value:
        return ops.complex_(*parts)

    def take_apart(self, x: Value) -> Sequence[Value]:
        return ops.real(x), ops.imag(x)

    def parts_of_constant(self, x: Value) -> Sequence[Value]:
        array = ops.array_of(x)
        return [ops.constant(part, part_type(x.dtype)) for part in (array.real, array.imag)]

    def stored_type(self, of: Type) -> Type:
        return Type(part_type(of.dtype), (*of.shape, 2))

    def pack(self, *parts: Value) -> Value:
        return ops.stack(parts, -1)

    def unpack(self, stored: Value) -> Sequence[Value]:
        return stored[..., 0], stored[..., 1]

    def compute(self, out: Value, *operands: Value, **attrs: Any) -> Value | None:
        if out.op == "complex" or (out.op in ("real", "imag") and operands[0].op == "parameter"):
            return None  # A region's parameter is joined once the region's own op is rewritten.
        if out.op in ("add", "subtract", "negate") or attrs.get("kind") == "add":
            return self.part_by_part(out, *operands, **attrs)
        parts = [part for x in operands for part in self.split(x)]
        result: Value | Sequence[Value]
        if out.op in FUNCTIONS:
            result = FUNCTIONS[out.op](*parts)
        elif out.op == "convert":
            result = _convert(out.dtype, *parts)
        elif out.op == "matmul":
            result = _matmul(part_type(out.dtype), attrs["precision"], *parts)
        elif out.op == "reduce":
            result = _by_halves(operands[0], **attrs).reshape(*out.shape)
        elif out.op == "bitcast":
            result = ops.reinterpret(operands[0], *out.type)
        else:
            raise Unsupported(f"{out.op} on complex numbers", out.source)
        return result if isinstance(result, Value) else self.join(out.dtype, *result)


def _convert(dtype: DType, x: Value, y: Value | None = None) -> Value | Sequence[Value]:
    if not dtype.is_complex:
        return x.ne(0) | y.ne(0) if dtype is dtypes.BOOL and y is not None else x.astype(dtype)
    part = part_type(dtype)
    return x.astype(part), ops.full(x.shape, 0, part) if y is None else y.astype(part)


def _matmul(dtype: DType, precision: Precision, *parts: Value) -> Sequence[Value]:
    # Gauss's three products would lose the accuracy of a part that is much the smaller.
    ac, ad, bc, bd = (ops.matmul(x, y, dtype, precision) for x in parts[:2] for y in parts[2:])
    return ac - bd, ad + bc


def _by_halves(z: Value, kind: str, axes: tuple[int, ...]) -> Value:
    kept = [axis for axis in range(z.rank) if axis not in axes]
    z = z.transpose([*axes, *kept]).reshape(-1, *(z.shape[axis] for axis in kept))
    while half := z.shape[0] // 2:
        z = ops.concatenate([ops.apply(kind, z[:half], z[half : 2 * half]), z[2 * half :]], 0)
    return z


COMPLEX = Complex()
