"""A whole `dft` by Stockham's method, with one transform in each lane, all within the cache.

A buffer holds a vector of real parts and then one of imaginary parts, for each point in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from xla_lowering.codegen.llvm.builder import Reg, call
from xla_lowering.codegen.llvm.index import Index, Lanes
from xla_lowering.codegen.llvm.memory import Array
from xla_lowering.codegen.llvm.whole import WholeKernel, counter
from xla_lowering.decompose.fft import radices_of
from xla_lowering.ir import ops, views
from xla_lowering.ir.value import Type, Value, make

LONGEST = 2048  # Two buffers of this many points lie on the stack.
LARGEST_RADIX = 13
_VECTOR_BYTES, _BLOCK_POINTS, _MOST_BLOCKS = 64, 1 << 14, 64

Complex = tuple[Reg, Reg]


def takes(z: Value) -> bool:
    return 1 < z.shape[1] <= LONGEST and max(radices_of(z.shape[1], 8)) <= LARGEST_RADIX


def _times(z: Complex, real: Reg | float, imag: Reg | float) -> Complex:
    x, y = z
    return call("llvm.fma", x, real, -(y * imag)), call("llvm.fma", y, real, x * imag)


def _turned(z: Complex, k: int, n: int) -> Complex:
    """z exp(-2πi k / n)."""
    quarters, rest = divmod(4 * (k % n), n)
    if rest:
        return _times(z, math.cos(2 * math.pi * k / n), -math.sin(2 * math.pi * k / n))
    x, y = z
    return (x, y) if not quarters else _turned((y, -x), quarters - 1, 4)


def _butterfly(zs: Sequence[Complex]) -> list[Complex]:
    n = len(zs)
    if n == 1:
        return list(zs)
    prime = next(p for p in range(2, n + 1) if n % p == 0)
    parts, sums = [_butterfly(zs[j::prime]) for j in range(prime)], []
    for k in range(n):
        x, y = parts[0][k % (n // prime)]
        for j in range(1, prime):
            is_opposite = prime == 2 and 2 * k >= n  # It shares its product with k - n / 2.
            u, v = _turned(parts[j][k % (n // prime)], j * k - is_opposite * n // 2, n)
            x, y = (x - u, y - v) if is_opposite else (x + u, y + v)
        sums.append((x, y))
    return sums


def _transposed(rows: Sequence[Reg]) -> Sequence[Reg]:
    """Of a square, by as many perfect shuffles as its side has bits."""
    n, half = len(rows), len(rows) // 2

    def woven(a: Reg, b: Reg, first: int) -> Reg:
        mask = ", ".join(f"i32 {first + i // 2 + n * (i % 2)}" for i in range(n))
        return a.builder.emit(f"shufflevector {a}, {b}, <{n} x i32> <{mask}>", a.dtype, a, b)

    for _ in range(n.bit_length() - 1):
        rows = [woven(a, b, first) for a, b in zip(rows, rows[half:]) for first in (0, half)]
    return rows


class _Writer:
    def __init__(self, kernel: WholeKernel, length: int, width: int) -> None:
        self.b, self.length, self.width = kernel.builder, length, width
        (self.source, self.roots), (self.result,) = kernel.inputs, kernel.outputs
        self.lanes, dtype = Lanes(self.b, width, width), self.result.dtype
        self.lane = counter(self.b.constant(0, self.b.block.dtype), width, 1)
        nbytes = 2 * length * width * dtype.itemsize
        self.buffer, self.spare = (Array(self.b.stack(nbytes), dtype, True, True) for _ in "ab")

    def each(self, count: int, body: Callable[[Index], object]) -> None:
        self.b.loop(0, count, 1, lambda i, _: (body(counter(i, count)), ())[1])

    def window(self, i: Reg, extent: int) -> Index:
        """The start of the `i`th run of lanes. The last overlaps the one before it."""
        last = extent - self.width
        return counter(call("llvm.smin", i * self.width, last), last + 1)

    def _vector(self, number: Index) -> Index:
        return number * self.width + self.lane

    def load_columns(self, first: Index, pitch: int) -> None:
        def point(j: Index) -> None:
            for part in (0, 1):
                x = self.source.load(self.lanes, (first + j * pitch + self.lane) * 2 + part)
                self.buffer.store(self.lanes, self._vector(j * 2 + part), x)

        self.each(self.length, point)

    def move_rows(self, row: Index, inwards: bool) -> None:
        lanes, reals = self.lanes, 2 * self.length

        def tile(i: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
            start = self.window(i, reals)
            outside = [(row + k) * reals + start + self.lane for k in range(self.width)]
            inside = [self._vector(start + k) for k in range(self.width)]
            origin, reads, to, writes = (
                (self.source, outside, self.buffer, inside)
                if inwards
                else (self.buffer, inside, self.result, outside)
            )
            for at, x in zip(writes, _transposed([origin.load(lanes, at) for at in reads])):
                to.store(lanes, at, x)
            return ()

        self.b.loop(0, -(-reals // self.width), 1, tile)

    def passes(self, swaps_parts: bool) -> None:
        stride = 1
        for radix in radices_of(self.length, 8):
            self._pass(radix, stride, self.length // stride // radix, swaps_parts and stride == 1)
            stride, self.buffer, self.spare = stride * radix, self.spare, self.buffer

    def _pass(self, radix: int, stride: int, rest: int, swaps_parts: bool) -> None:
        def parts(array: Array, at: Index, place: Callable[[Index], Index]) -> Complex:
            real, imag = (array.load(self.lanes, place(at * 2 + part)) for part in (0, 1))
            return real, imag

        def butterfly(p: Index, q: Index) -> None:
            places = [q + (p + j * rest) * stride for j in range(radix)]
            zs = [parts(self.buffer, at, self._vector) for at in places]
            for k, z in enumerate(_butterfly([z[::-1] for z in zs] if swaps_parts else zs)):
                if k and rest > 1:
                    z = _times(z, *parts(self.roots, p * (k * stride), lambda at: at))
                for part, x in enumerate(z):
                    at = (q + (p * radix + k) * stride) * 2 + part
                    self.spare.store(self.lanes, self._vector(at), x)

        self.each(rest, lambda p: self.each(stride, lambda q: butterfly(p, q)))


def transform(z: Value) -> Value:
    outer, length, inner = z.shape
    # An inverse transform begins by swapping the parts, which costs nothing in the first pass.
    parts = z.base.operands if z.base.op == "complex" else ()
    swaps_parts = [x.op for x in parts] == ["imag", "real"] and len(
        {x.operands for x in parts}
    ) == 1
    z = views.strided(parts[0].operands[0], *z.layout) if swaps_parts else z
    pairs = ops.stack([ops.real(z), ops.imag(z)], -1)
    most = min(_VECTOR_BYTES // pairs.dtype.itemsize, 2 * length, outer * inner)
    width = 1 << most.bit_length() - 1
    by_columns = inner >= width > 1
    slabs, lines = (outer, inner) if by_columns else (1, outer * inner)
    angles = -2 * np.pi * np.arange(length) / length
    roots = ops.constant(np.stack([np.cos(angles), np.sin(angles)], -1), pairs.dtype)
    given = pairs if by_columns else pairs.transpose([0, 2, 1, 3])
    result = Type(pairs.dtype, (outer, inner, length, 2))
    kernel = WholeKernel([given, roots], [result])
    writer, b, runs = _Writer(kernel, length, width), kernel.builder, -(-lines // width)

    def job(i: Reg, _: Sequence[Reg]) -> Sequence[Reg]:
        slab, line = counter(i / runs, slabs), writer.window(i % runs, lines)
        if by_columns:
            writer.load_columns(slab * (length * inner) + line, inner)
        else:
            writer.move_rows(line, inwards=True)
        writer.passes(swaps_parts)
        writer.move_rows(slab * lines + line, inwards=False)
        return ()

    jobs = slabs * runs
    b.loop(b.block * jobs / b.blocks, (b.block + 1) * jobs / b.blocks, 1, job)
    blocks = max(min(jobs, z.size // _BLOCK_POINTS, _MOST_BLOCKS), 1)
    node = kernel.node("dft", 5 * z.size * length.bit_length(), blocks=blocks)
    both = make("result", [node], *result, index=0)
    return ops.complex_(both[..., 0], both[..., 1])
