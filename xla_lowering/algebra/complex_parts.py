"""The real and imaginary parts of complex arithmetic, in real arithmetic."""

from __future__ import annotations

import functools

from xla_lowering.ir import ops, views
from xla_lowering.ir.dtypes import C64, F32
from xla_lowering.ir.matching import either_way
from xla_lowering.ir.value import Value, make


class Parts:
    def __init__(self) -> None:
        self._of = functools.cache(self._parts)

    def real_form(self, node: Value) -> Value:
        """Returns the node, or if it takes a part of a complex number, that part."""
        for x, term in either_way(node) if node.op == "add" else ():  # From `a + 1j * b`.
            term = self.real_form(term) if term.op == "real" else term
            if term.op == "multiply" and any(ops.scalar_of(each) == 0 for each in term.operands):
                return self.real_form(x)
        is_part = node.op in ("real", "imag") and node.operands[0].dtype is C64
        return self._of(node.operands[0], 8)[node.op == "imag"] if is_part else node

    def _parts(self, z: Value, depth: int) -> tuple[Value, Value]:
        if z.op == "complex":
            real, imag = map(self.real_form, z.operands)
            return real, imag
        if (number := ops.scalar_of(z)) is not None:
            return ops.full(z.shape, number.real, F32), ops.full(z.shape, number.imag, F32)
        if z.op == "convert" and not z.operands[0].dtype.is_complex:
            return z.operands[0].astype(F32), ops.full(z.shape, 0, F32)
        if z.op not in ("view", "pad", "negate", "add", "subtract", "multiply") or not depth:
            return ops.real(z), ops.imag(z)
        (a, b), (c, d) = (self._of(x, depth - 1) for x in (z.operands[0], z.operands[-1]))
        if z.op == "view":
            return views.strided(a, *z.layout), views.strided(b, *z.layout)
        if z.op == "pad":
            real, imag = (make("pad", each, F32, z.shape, **z.attrs) for each in ([a, c], [b, d]))
            return real, imag
        if z.op == "negate":
            return _minus(a), _minus(b)
        if z.op == "multiply":
            real = _sum(_product(a, c), _minus(_product(b, d)))
            return real, _sum(_product(b, c), _product(a, d))
        if z.op == "subtract":
            c, d = _minus(c), _minus(d)
        return _sum(a, c), _sum(b, d)


def _minus(x: Value) -> Value:
    return x if ops.scalar_of(x) == 0 else -x


def _sum(a: Value, b: Value) -> Value:
    return b if ops.scalar_of(a) == 0 else a if ops.scalar_of(b) == 0 else a + b


def _product(a: Value, b: Value) -> Value:
    """`a + 1j * b` must not multiply by its zeros."""
    return a if ops.scalar_of(a) == 0 else b if ops.scalar_of(b) == 0 else a * b
