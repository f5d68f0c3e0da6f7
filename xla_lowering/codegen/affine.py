"""Positions in arrays, as sums of multiples of numbers whose ranges are known.

A view divides a position into coordinates. The ranges mostly give the quotient with no division at
run time.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Generic, Protocol, Self, TypeVar


class Ranged(Protocol):
    @property
    def least(self) -> int: ...

    @property
    def greatest(self) -> int: ...


_Atom = TypeVar("_Atom", bound=Ranged)


@dataclasses.dataclass(frozen=True, slots=True)
class Affine(Generic[_Atom]):
    terms: frozenset[tuple[_Atom, int]] = frozenset()
    constant: int = 0

    @classmethod
    def of(cls, atom: _Atom) -> Self:
        if atom.least == atom.greatest:
            return cls(constant=atom.least)
        return cls(frozenset([(atom, 1)]))

    @classmethod
    def sum(cls, terms: Iterable[tuple[_Atom, int]], constant: int = 0) -> Self:
        return cls(frozenset([term for term in terms if term[1]]), constant)

    def __add__(self, other: Self | int) -> Self:
        if isinstance(other, int):
            return type(self)(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor
        return self.sum(terms.items(), self.constant + other.constant)

    def __mul__(self, by: int) -> Self:
        return self.sum([(atom, factor * by) for atom, factor in self.terms], self.constant * by)

    @property
    def bounds(self) -> tuple[int, int]:
        ends = [sorted((atom.least * n, atom.greatest * n)) for atom, n in self.terms]
        return self.constant + sum(e[0] for e in ends), self.constant + sum(e[1] for e in ends)

    def divided(self, by: int) -> tuple[Self, Self]:
        """Returns a quotient, and a rest whose least value is in [0, by). It may reach `by`."""
        quotient = self.sum([(x, n // by if n >= 0 else -(-n // by)) for x, n in self.terms])
        rest = self + quotient * -by
        more = rest.bounds[0] // by
        return quotient + more, rest + -more * by
