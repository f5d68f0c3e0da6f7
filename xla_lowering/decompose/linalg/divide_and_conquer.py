"""The eigenproblem of a tridiagonal matrix and the SVD of a bidiagonal one, in float32.

Each starts from blocks of one element. A level joins every block to its neighbour, by a secular
equation and one product on the cube. All levels have the same shapes, with masks for their blocks,
so they are one loop whose trips depend on no data. Vectors are rows, in no particular order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xla_lowering.decompose.linalg import matrices, secular
from xla_lowering.decompose.linalg.matrices import product, transpose
from xla_lowering.decompose.linalg.reflectors import total
from xla_lowering.decompose.linalg.secular import Poles, normalised, on_grid
from xla_lowering.ir import control, ops
from xla_lowering.ir.dtypes import F32, I32
from xla_lowering.ir.value import Value


class _Level(NamedTuple):
    """Blocks of twice `half` places. The cut of each is the last place of its first half."""

    places: Value  # [1, 1, n]
    half: Value

    def is_at(self, position: Value) -> Value:
        return (self.places & (self.half * 2 - 1)).eq(position)

    @property
    def starts(self) -> Value:
        return self.places & (self.half * -2)

    @property
    def together(self) -> Value:
        return self.starts.eq(transpose(self.starts))

    def coupling(self, at_cut: Value, after_cut: Value, vectors: Value) -> Value:
        """Returns each vector's product with the row that joins the halves of its block."""
        after = ops.select(self.is_at(self.half), after_cut, 0)
        return transpose(total(vectors * ops.select(self.is_at(self.half - 1), at_cut, after), 2))


def _by_levels(count: int, join: control.Body, initial: Sequence[Value]) -> list[Value]:
    def level(_: Value, half: Value, *carries: Value) -> list[Value]:
        return [half * 2, *join(half, *carries)]

    return matrices.repeat(count, level, [ops.constant(1, I32), *initial])[1:]


def _scaled(d: Value, e: Value) -> tuple[Value, Value, Value, Value]:
    """Returns their unit, and as rows in that unit: d, the e after each place, and that before."""
    zero = ops.full((d.shape[0], 1), 0, F32)
    after, before = ops.concatenate([e, zero], 1), ops.concatenate([zero, e], 1)
    unit = matrices.power_of_two(ops.reduce(ops.maximum(abs(d), abs(after)), "maximum", [1]))
    d, after, before = ((x / unit[:, None] * secular.SCALE)[:, None] for x in (d, after, before))
    return unit[:, None], d, after, before


def tridiagonal_eigh(d: Value, e: Value) -> tuple[Value, Value]:
    """Returns the eigenvalues and the eigenvectors, by Cuppen's method.

    A block is its two halves plus zzᵀ, where z is √|e| at the cut and ±√|e| after it.
    """
    batch, n = d.shape
    unit, d, after, before = _scaled(d, e)
    places, identity = ops.iota([1, 1, n], 2), matrices.identity((batch, n, n), F32)
    at_cut = ops.apply("sqrt", abs(after))
    after_cut = ops.copy_sign(ops.apply("sqrt", abs(before)), before)

    def join(half: Value, values: Value, vectors: Value) -> list[Value]:
        level = _Level(places, half)
        z = level.coupling(at_cut, after_cut, vectors)
        is_solved = abs(z) >= secular.SCALE**-0.5
        poles = Poles(on_grid(values), places.astype(F32), are_squared=False)
        roots = secular.solve(poles, z, level.together & is_solved & transpose(is_solved))
        solved = transpose(roots.origins.high + roots.offsets)
        mixture = ops.select(transpose(is_solved), normalised(roots.vectors), identity)
        return [ops.select(is_solved, solved, values), product(mixture, vectors)]

    initial = [d - abs(after) - abs(before), identity]
    values, vectors = _by_levels((n - 1).bit_length(), join, initial)
    return values[:, 0] * (1 / secular.SCALE) * unit, vectors


def bidiagonal_svd(d: Value, e: Value, compute_uv: bool) -> list[Value]:
    """Returns s, and then u and v if they are asked for, by Gu and Eisenstat's method.

    A block has all its rows but the last, so its last place holds a null vector. To join two is to
    add the row at the cut. The matrix is taken to end in a column of zeros, which is left out.
    """
    batch, n = d.shape
    unit, d, _, before = _scaled(d, e)
    places, identity = ops.iota([1, 1, n], 2), matrices.identity((batch, n, n), F32)

    def join(half: Value, s: Value, v: Value, *u: Value) -> list[Value]:
        level = _Level(places, half)
        is_cut, is_null = level.is_at(half - 1), level.is_at(half * 2 - 1)
        z = level.coupling(d, before, v)
        z = ops.select(is_cut & (abs(z) < 1), 1, z)
        # A rotation of the two null vectors leaves one of them null, and gives the other all of z.
        is_rotated = level.together & (is_cut | is_null)
        radius = transpose(ops.apply("sqrt", total(ops.select(is_rotated, z * z, 0), 2)))
        cosines = z / radius
        is_solved = ~is_null & (abs(z) >= 1)
        poles = Poles(on_grid(s), ops.select(is_cut, 0, (places + 1).astype(F32)), are_squared=True)
        together = level.together & is_solved & transpose(is_solved)
        origins, offsets, vectors = secular.solve(poles, ops.select(is_cut, radius, z), together)

        origin = origins.high + origins.low
        rise = offsets / (origin + ops.apply("sqrt", origin * origin + offsets))
        s = ops.select(is_solved, transpose(origins.high + rise), s)
        right = normalised(vectors)
        at_cut = total(ops.select(is_cut, right, 0), 2)
        right = ops.select(is_rotated, at_cut * cosines, right)
        cosine = total(ops.select(is_rotated & is_cut, cosines, 0), 2)
        null = ops.select(is_rotated, ops.select(is_cut, -transpose(cosines), cosine), 0)
        right = ops.select(
            transpose(is_solved), right, ops.select(transpose(is_null), null, identity)
        )
        left = normalised(ops.select(together & is_cut, 1, vectors * (poles.high + poles.low)))
        left = ops.select(transpose(is_solved), left, identity)
        return [s, product(right, v), *(product(left, x) for x in u)]

    initial = [ops.full(d.shape, 0, F32), identity, *[identity] * compute_uv]
    s, v, *u = _by_levels(n.bit_length(), join, initial)
    s = ops.select(s < 2, 0, s)  # A z of 0 at a cut was raised to 1.
    return [s[:, 0] * (1 / secular.SCALE) * unit, *u, *[v] * compute_uv]
