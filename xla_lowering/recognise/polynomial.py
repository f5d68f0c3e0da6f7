"""Polynomials over any hashable atoms. An exponent may be negative or fractional."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

from xla_lowering.recognise.rounding import Number, cancels

Monomial = frozenset[tuple[Hashable, float]]  # Atoms, with their exponents.

ONE: Monomial = frozenset()


def _product(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    exponents = dict(a)
    for atom, exponent in b:
        exponents[atom] = exponents.get(atom, 0) + exponent
    return frozenset(pair for pair in exponents.items() if pair[1])


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, Number]] = ()) -> None:
        self.terms: dict[Monomial, Number] = {}
        for monomial, coefficient in terms:
            total = self.terms.pop(monomial, 0) + coefficient
            if not cancels(total, coefficient):
                self.terms[monomial] = total

    @staticmethod
    def atom(atom: Hashable) -> Polynomial:
        return Polynomial([(frozenset({(atom, 1)}), 1)])

    @staticmethod
    def of(x: Polynomial | Number) -> Polynomial:
        return x if isinstance(x, Polynomial) else Polynomial([(ONE, x)])

    def __repr__(self) -> str:
        return " + ".join(f"{float(c):.7g} {dict(monomial)}" for monomial, c in self.terms.items())

    @property
    def atoms(self) -> set[Hashable]:
        return {atom for monomial in self.terms for atom, _ in monomial}

    @property
    def constant(self) -> float:
        return float(self.terms.get(ONE, 0))

    def agrees_with(self, other: Polynomial) -> bool:
        """To within the rounding of the constants that the two were read from."""
        return self.terms.keys() == other.terms.keys() and not (self - other).terms

    def __add__(self, other: Polynomial | float) -> Polynomial:
        return Polynomial([*self.terms.items(), *Polynomial.of(other).terms.items()])

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        theirs = Polynomial.of(other).terms.items()
        return Polynomial((_product(a, b), c * d) for a, c in self.terms.items() for b, d in theirs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | float) -> Polynomial:
        return self + -other

    def __rsub__(self, other: float) -> Polynomial:
        return -self + other

    def __pow__(self, exponent: float) -> Polynomial:
        """Of one term, unless the exponent is a natural number."""
        if len(self.terms) != 1:
            return math.prod([self] * int(exponent), start=Polynomial.of(1))
        ((monomial, coefficient),) = self.terms.items()
        raised = frozenset((atom, n * exponent) for atom, n in monomial if exponent)
        return Polynomial([(raised, coefficient**exponent)])
