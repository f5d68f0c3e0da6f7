"""Layer norm and RMS norm along the last axes, and their gradients."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator

from xla_lowering.ir import ops
from xla_lowering.ir.dtypes import F32, FLOATS, HALVES, DType
from xla_lowering.ir.matching import Match, Users, other_than
from xla_lowering.ir.value import Type, Value, make_many
from xla_lowering.recognise.algebra import Algebra, Gradient, symbol
from xla_lowering.recognise.polynomial import Polynomial
from xla_lowering.recognise.tables import formulas

# An RMS norm has no mean, so there x itself stands in for what is centred.
CENTRED, MEAN = symbol("x - mean"), symbol("mean", per_row=True)
RSTD = symbol("rsqrt(variance + epsilon)", per_row=True, positive=True)
UNIT = CENTRED * RSTD


def _narrowest(x: Value) -> Value:
    """What `x` was widened from. A norm widens for itself."""
    widens = x.op == "convert" and x.dtype is F32 and x.operands[0].dtype in HALVES
    return x.operands[0] if widens else x


def _as(x: Value, dtype: DType) -> Value:
    return _narrowest(x).astype(dtype)


def _narrowed(node: Value, users: Users) -> Value:
    """What `node` is rounded to, if nothing else uses it."""
    user = users.only(node)
    return user if user is not None and user.op == "convert" and user.dtype in HALVES else node


def _working_type(result: DType, *tensors: Value) -> DType:
    return result if all(_narrowest(x).dtype is result for x in tensors) else F32


@dataclasses.dataclass(frozen=True)
class Norm:
    """The composites' side. `affine` is nothing, a weight, or that and a bias, all broadcast."""

    centred: bool
    epsilon: float
    length: int
    rank: int  # Of a row.

    def _rows(self, x: Value, dtype: DType) -> Value:
        return _as(x, dtype).reshape(-1, self.length)

    def _vectors(self, affine: tuple[Value, ...], dtype: DType) -> list[Value]:
        vectors = [x[(0,) * (x.rank - self.rank)].reshape(self.length) for x in affine]
        if not vectors and not self.centred:
            vectors = [ops.full([self.length], 1, dtype)]
        common = _working_type(dtype, *vectors)
        return [_as(x, common) for x in vectors]

    def forward(self, result: DType, x: Value, *affine: Value) -> list[Value]:
        """The result as rows, and then each row's statistics."""
        rows = self._rows(x, _working_type(result, x))
        vectors = self._vectors(affine, rows.dtype)
        statistics = [Type(F32, (rows.shape[0], 1))] * (1 + self.centred)
        attrs = {"centred": self.centred, "epsilon": self.epsilon}
        return make_many("norm", [rows, *vectors], [rows.type, *statistics], **attrs)

    def backward(
        self, result: DType, cotangent: Value, x: Value, statistics: list[Value], *weight: Value
    ) -> list[Value]:
        """The gradients of x, of the weight and, in a layer norm, of the bias."""
        dtype = _working_type(result, cotangent, x)
        dy, rows = self._rows(cotangent, dtype), self._rows(x, dtype)
        scale = self._vectors(weight, dtype)
        vectors = [x.type for x in scale] * 2 if self.centred else [Type(F32, (self.length,))]
        operands = [dy, rows, *statistics, *scale]
        return make_many("norm_gradient", operands, [rows.type, *vectors], centred=self.centred)


def _first_sum(value: Value, depth: int = 8) -> Value | None:
    """A sum of squares from which arithmetic makes `value`."""
    if value.op == "reduce":
        return value if _squared(value.operands[0]) is not None else None
    if not depth or value.op not in ("add", "subtract", "multiply", "divide", "maximum", "convert"):
        return None
    found = (_first_sum(operand, depth - 1) for operand in value.operands)
    return next((each for each in found if each is not None), None)


def _squared(value: Value) -> Value | None:
    value = _narrowest(value)
    if value.op == "power" and ops.scalar_of(value.operands[1]) == 2:
        return value.operands[0]
    return value.operands[0] if value.op == "multiply" and len(set(value.operands)) == 1 else None


def _read_variance(radicand: Value, users: Users) -> tuple[Algebra, Norm] | None:
    """If `radicand` is a variance or a mean square, plus a constant."""
    if radicand.dtype not in FLOATS or (total := _first_sum(radicand)) is None:
        return None
    axes, deviation = total.attrs["axes"], _squared(total.operands[0])
    assert deviation is not None
    deviation = _narrowest(deviation)
    if axes[0] != deviation.rank - len(axes) or radicand.shape != total.shape:
        return None
    guesses = [(deviation, True), (deviation, False)]
    if deviation.op == "subtract":
        guesses.insert(0, (_narrowest(deviation.operands[0]), True))
    for x, centred in guesses:
        algebra = Algebra(x, CENTRED + MEAN if centred else CENTRED, axes)
        if centred:
            algebra.assume_sum(CENTRED, 0)
        for term in radicand.operands:
            _assume_positive(algebra, term, users)
        form = algebra.define(radicand)
        variance, epsilon = algebra.row_mean(CENTRED**2), form.constant
        if epsilon >= 0 and form.agrees_with(variance + epsilon):
            algebra.inside[radicand] = RSTD**-2
            return algebra, Norm(centred, epsilon, algebra.length, len(axes))
    return None


def _assume_positive(algebra: Algebra, clamped: Value, users: Users) -> None:
    """mean(x^2) - mean(x)^2 is clamped at 0 against rounding. The operator needs no such thing."""
    if (variance := other_than(clamped, "maximum", 0)) is None:
        return
    if not algebra.define(variance).agrees_with(algebra.row_mean(CENTRED**2)):
        return
    algebra.inside[clamped] = algebra.form(variance)
    for test in (*users[clamped], *users[variance]):  # The gradient asks which side was taken.
        sides = [x in (clamped, variance) for x in test.operands]
        others = [x for x in test.operands if x not in (clamped, variance)]
        if test.op in ("eq", "lt") and all(ops.scalar_of(x) == 0 for x in others):
            holds = sides[0] == sides[1] if test.op == "eq" else sides[0] < sides[1]
            algebra.inside[test] = Polynomial.of(holds)


def _may_be_a_gradient(form: Polynomial) -> bool:
    """Whether it has the term that comes through the variance. The search for the rest is slow."""
    (cube,) = (RSTD**3).terms
    return any(cube <= monomial for monomial in form.terms)


class Reader:
    """The graph's side: finds the results of one norm, and then their gradients."""

    def __init__(self, algebra: Algebra, norm: Norm, users: Users) -> None:
        self.algebra, self.norm, self.users = algebra, norm, users
        # The forward call that a gradient takes its statistics from.
        self.result_type, self.affine = algebra.x.dtype, list[Value]()
        self.gradient_finder = functools.cache(self._gradient_finder)

    def matches(self) -> Iterator[Match]:
        gradients = []
        for node, form in self.algebra.follow(self.users):
            if (affine := self._affine_in(form)) is not None:
                yield self._forward(node, affine)
            elif _may_be_a_gradient(form) and (found := self._gradient_at(node)):
                gradients.append(found)
        for gradient, weight in gradients:
            yield from self._backward(gradient, weight)

    def _columns(self) -> list[Value]:
        return list(filter(self.algebra.is_per_column, self.algebra.factors()))

    def _affine_in(self, form: Polynomial) -> list[Value] | None:
        algebra = self.algebra
        if len(form.terms) > 1 + self.norm.centred or not UNIT.atoms <= form.atoms:
            return None
        one = ops.full(algebra.x.shape, 1, algebra.x.dtype)
        for weight in (one, *self._columns()):
            scaled = UNIT * algebra.form(weight)
            if form.agrees_with(scaled):
                return [] if weight is one else [weight]
            for bias in self._columns():
                if form.agrees_with(scaled + algebra.form(bias)):
                    return [weight, bias]
        return None

    def _forward(self, node: Value, affine: list[Value]) -> Match:
        y, norm = _narrowed(node, self.users), self.norm
        to_come = ("multiply", "add")[len(affine) : 1 + norm.centred]
        partners = [x for user in self.users[y] if user.op in to_come for x in user.operands]
        variables = [x for x in partners if x is not y and ops.scalar_of(x) is None]
        if not any(map(self.algebra.is_per_column, variables)):
            self.algebra.close(node)
        if len(affine) > len(self.affine) or not self.affine:
            self.result_type, self.affine = y.dtype, affine

        def build(*inputs: Value) -> Value:
            return norm.forward(y.dtype, *inputs)[0].astype(y.dtype).reshape(*y.shape)

        return Match(y, [self.algebra.x, *affine], build)

    def _gradient_finder(self, *weight: Value) -> Callable[[Value], Gradient | None]:
        mean = self.algebra.row_mean

        def pull_back(g: Polynomial) -> Polynomial:
            g = math.prod(map(self.algebra.form, weight), start=g)
            return RSTD * (g - UNIT * mean(g * UNIT) - mean(g) * self.norm.centred)

        return self.algebra.gradient_finder(self.users, pull_back)

    def _gradient_at(self, node: Value) -> tuple[Gradient, list[Value]] | None:
        # Where only the gradient is wanted, the graph has no forward result to name the weight.
        weights = dict.fromkeys([*self.affine[:1], *self._columns()])
        for weight in (*([each] for each in weights), []):
            if gradient := self.gradient_finder(*weight)(node):
                self.algebra.close(node)
                return gradient, weight
        return None

    def _column_sums(self, form: Polynomial, values: Iterable[Value]) -> Iterator[Value]:
        algebra = self.algebra
        down_columns = {"kind": "add", "axes": tuple(range(algebra.axes[0]))}
        for value in values:
            if value.shape == algebra.x.shape and algebra.form(value).agrees_with(form):
                sums = (user for user in self.users[value] if user.op == "reduce")
                yield from (each for each in sums if each.attrs == down_columns)

    def _backward(self, gradient: Gradient, weight: list[Value]) -> Iterator[Match]:
        algebra, norm, forward_type = self.algebra, self.norm, self.result_type
        if not gradient.others:
            gradient = gradient._replace(node=_narrowed(gradient.node, self.users))
        inputs, count = [algebra.x, *weight, *self.affine], len(weight)

        def output(index: int, cotangent: Value, x: Value, *vectors: Value) -> Value:
            _, *statistics = norm.forward(forward_type, x, *vectors[count:])
            dtype = gradient.node.dtype
            return norm.backward(dtype, cotangent, x, statistics, *vectors[:count])[index]

        yield gradient.match(functools.partial(output, 0), *inputs)
        g = algebra.form(gradient.cotangent)
        summed = [(g * UNIT, list(algebra.inside)), (g, algebra.factors())]
        for index, (form, values) in enumerate(summed[: count + (count and norm.centred)], 1):
            for total in self._column_sums(form, values):
                whole = Gradient(total, gradient.cotangent, [])
                yield whole.match(functools.partial(output, index), *inputs)


@formulas("rsqrt", "sqrt", "power", makes="norm")
def norm(root: Value, users: Users) -> Iterator[Match]:
    if root.op == "power" and ops.scalar_of(root.operands[1]) not in (0.5, -0.5):
        return
    if found := _read_variance(root.operands[0], users):
        yield from Reader(*found, users).matches()
