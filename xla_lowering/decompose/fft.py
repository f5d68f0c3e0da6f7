"""fft, by Cooley and Tukey's method with wide radices.

Each stage is one real matrix product, which is what the card is best at, and one elementwise
product with roots of unity. A prime too large for a matrix goes by Bluestein's convolution.
"""

from __future__ import annotations

import math

import numpy as np

from xla_lowering.decompose.tables import decomposes
from xla_lowering.ir import dtypes, ops, views
from xla_lowering.ir.dtypes import DType
from xla_lowering.ir.value import Value, make

# The card has no matrix product of float64, so there a wide radix is dear.
_RADIX = {dtypes.C64: 32, dtypes.C128: 8}
_LARGEST_MATRIX = 128
_LARGEST_TABLE = 1 << 15  # More roots of unity than this are computed from two small tables.


@decomposes("fft")
def fft(out: Value, x: Value, *, kind: str, lengths: tuple[int, ...]) -> Value:
    if not x.size:
        return ops.full(out.shape, 0, out.dtype)
    axes = range(x.rank - len(lengths), x.rank)
    if kind == "RFFT":
        x = _from_real(x)
    inverse = kind.startswith("I")
    x = _swapped(x) if inverse else x
    # Each transform leaves its axis last, so one of each brings them all back to their places.
    for _ in axes[:-1] if "R" in kind else axes:
        turned = *ops.with_extent(x.shape, axes[0]), x.shape[axes[0]]
        x = _transform(views.around(x, axes[0], axes[0] + 1)).reshape(*turned)
    x = views.move_axis(x, axes[0], -1) if "R" in kind else x
    if not inverse:
        return x
    x = _to_real(_swapped(x), lengths[-1]) if kind == "IRFFT" else _swapped(x)
    return _scaled(x, 1 / math.prod(lengths))


def _swapped(z: Value) -> Value:
    """Between two of these, a transform runs backwards."""
    return ops.complex_(ops.imag(z), ops.real(z))


def _conjugate(z: Value) -> Value:
    return ops.complex_(ops.real(z), -ops.imag(z))


def _scaled(x: Value, factor: float) -> Value:
    if not x.dtype.is_complex:
        return x * factor
    return ops.complex_(ops.real(x) * factor, ops.imag(x) * factor)


def _from_real(x: Value) -> Value:
    """The first half of the transform of the last axis."""
    half, odd = divmod(x.shape[-1], 2)
    if odd or half <= 16:
        return _along(ops.complex_(x, ops.full(x.shape, 0, x.dtype)), x.rank - 1)[..., : half + 1]
    # The even and the odd samples share one transform of half the length.
    z = _along(ops.complex_(x[..., ::2], x[..., 1::2]), x.rank - 1)
    z = ops.concatenate([z, z[..., :1]], -1)
    return _scaled(_unmix(z, _conjugate(z[..., ::-1]), 2 * half), 0.5)


def _to_real(z: Value, length: int) -> Value:
    """The backward transform, unscaled, of the symmetric last axis whose first half is `z`."""
    half, odd = divmod(length, 2)
    if odd or half <= 16:
        whole = ops.concatenate([_conjugate(z), z[..., 1 : half + odd][..., ::-1]], -1)
        return ops.real(_along(whole, z.rank - 1))
    ends = ops.iota([half + 1], 0).eq(0) | ops.iota([half + 1], 0).eq(half)
    z = ops.complex_(ops.real(z), ops.select(ends, 0, ops.imag(z)))
    z = _along(_unmix(_conjugate(z[..., :-1]), z[..., :0:-1], length), z.rank - 1)
    return ops.stack([ops.real(z), -ops.imag(z)], -1).reshape(*z.shape[:-1], length)


def _unmix(z: Value, mirrored: Value, length: int) -> Value:
    """The butterfly between the transform of real samples, and that of their pairs."""
    turned = (z - mirrored) * _roots(length, z.shape[-1], np.ones(1, int), z.dtype)[:, 0]
    return z + mirrored + _conjugate(_swapped(turned))


def _along(z: Value, axis: int) -> Value:
    result = _transform(views.around(z, axis, axis + 1))
    return views.move_axis(result.reshape(*ops.with_extent(z.shape, axis), -1), -1, axis)


def _transform(z: Value) -> Value:
    outer, length, inner = z.shape
    return make("dft", [z], z.dtype, (outer, inner, length))


@decomposes("dft")
def dft(out: Value, z: Value) -> Value:
    radices = _radices(z.shape[1], _RADIX[z.dtype])
    outer, length, inner = z.shape
    for radix in radices:
        rest = z.shape[1] // radix
        stage = _by_matrix if radix <= _LARGEST_MATRIX else _by_convolution
        z = stage(z.reshape(outer, radix, -1)).reshape(outer, rest, -1, radix)
        if rest > 1:
            z = z * _roots(rest * radix, rest, np.arange(radix), z.dtype)[:, None]
        z = z.reshape(outer, rest, -1)
    # Each stage has found one digit of the frequency, the lowest first.
    digits = z.reshape(outer * inner, *radices).transpose([0, *range(len(radices), 0, -1)])
    return digits.reshape(outer, inner, length)


def _radices(length: int, most: int) -> list[int]:
    """Factors of `length`, few and alike. Only a prime among them is above `most`."""
    primes, factor = [], 2
    while factor * factor <= length:
        if length % factor:
            factor += 1
        else:
            primes.append(factor)
            length //= factor
    radices: list[int] = []
    primes += [length] * (length > 1)
    for count in range(1, len(primes) + 1):
        radices = [1] * count
        for prime in reversed(primes):
            radices[radices.index(min(radices))] *= prime
        if all(radix <= most or radix in primes for radix in radices):
            break
    return radices


def _unit_roots(order: int, powers: np.ndarray) -> np.ndarray:
    """exp(-2πi powers / order). Whole quarter turns are exact."""
    quarters, rest = np.divmod(4 * (powers % order) + order // 2, order)
    within = np.exp(-0.5j * np.pi * (rest - order // 2) / order)
    return within * np.array([1, -1j, -1, 1j])[quarters % 4]


def _roots(order: int, rows: int, columns: np.ndarray, dtype: DType) -> Value:
    """The table of `_unit_roots` for the product of each number below `rows` with `columns`."""

    def table(steps: np.ndarray) -> Value:
        return ops.constant(_unit_roots(order, steps[:, None] * columns), dtype)

    if rows * columns.size <= _LARGEST_TABLE:
        return table(np.arange(rows))
    if columns.size > _LARGEST_MATRIX:
        powers = ops.iota([rows, 1], 0, dtypes.I64) * ops.iota([columns.size], 0, dtypes.I64)
        return _look_up_roots(order, powers, dtype)
    step = math.isqrt(rows)
    step = next((n for n in range(step, 4 * step) if rows % n == 0), step)
    product = table(np.arange(0, rows, step))[:, None] * table(np.arange(step))
    return product.reshape(-1, columns.size)[:rows]


def _look_up_roots(order: int, powers: Value, dtype: DType) -> Value:
    """`_unit_roots` on the device, for powers below `order`."""
    shift = order.bit_length() // 2
    coarse = ops.constant(_unit_roots(order, np.arange(0, order, 1 << shift)), dtype)
    fine = ops.constant(_unit_roots(order, np.arange(1 << shift)), dtype)
    return ops.take(coarse, powers >> shift, 0) * ops.take(fine, powers & (1 << shift) - 1, 0)


def _by_matrix(z: Value) -> Value:
    """A `dft`, in one product of the real and imaginary parts side by side."""
    outer, radix, inner = z.shape
    w = _unit_roots(radix, np.outer(np.arange(radix), np.arange(radix)))
    parts = [ops.real(z), ops.imag(z)]
    # The product takes either order, so the parts are joined in the one that they are in.
    if inner == 1:
        rows = ops.concatenate(parts, 1)[..., 0]
    else:
        columns = ops.concatenate([part.transpose([1, 0, 2]) for part in parts], 0)
        rows = columns.reshape(2 * radix, -1).transpose([1, 0])
    matrix = ops.constant(np.block([[w.real, w.imag], [-w.imag, w.real]]), rows.dtype)
    product = ops.matmul(rows, matrix, precision="HIGHEST").reshape(outer, inner, 2, radix)
    return ops.complex_(product[:, :, 0], product[:, :, 1])


def _by_convolution(z: Value) -> Value:
    """A `dft`, from jk = (j² + k² - (k - j)²) / 2."""
    length = z.shape[1]
    least = 2 * length - 1
    padded = min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15, 25))
    if padded <= _LARGEST_TABLE:
        known = _unit_roots(2 * length, np.arange(length) ** 2)
        wrapped = np.concatenate([known, np.zeros(padded - least), known[:0:-1]]).conj()
        chirp, kernel = (ops.constant(x, z.dtype) for x in (known, np.fft.fft(wrapped) / padded))
    else:
        position = ops.iota([length], 0, dtypes.I64)
        chirp = _look_up_roots(2 * length, position * position % (2 * length), z.dtype)
        gap = ops.full([padded - least], 0, z.dtype)
        kernel = _along(_conjugate(ops.concatenate([chirp, gap, chirp[:0:-1]], 0)), 0)
        kernel = _scaled(kernel, 1 / padded)
    signal = ops.pad(z * chirp[:, None], 0, [(0, 0, 0), (0, padded - length, 0), (0, 0, 0)])
    spectrum = _transform(signal) * kernel
    return _swapped(_along(_swapped(spectrum), 2))[..., :length] * chirp
