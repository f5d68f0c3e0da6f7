"""Attention whose scores are any elementwise function of the product, such as c * tanh(s / c).

The softmax and its gradient are `weighted_mean`'s. What comes before the first and after the second
is kept as the program wrote it.
"""

from __future__ import annotations

import contextlib

from xla_lowering.algebra.elements import Axes, Element
from xla_lowering.algebra.forms import Form, atom
from xla_lowering.algebra.variables import behind
from xla_lowering.ir.dtypes import FLOATS
from xla_lowering.ir.matching import Users
from xla_lowering.ir.value import Value
from xla_lowering.recognise.attention.scores import Scores, product_at, product_behind
from xla_lowering.recognise.attention.weighted_mean import Solution, WeightedMean
from xla_lowering.recognise.attention.weights import Weights
from xla_lowering.recognise.finding import Miss, expect

_DEEPEST = 24  # Steps from the scores' cotangent to the product's.


class FlexWeights(Weights):
    """The product stays an array, or a gradient with it for a factor would read as two sums."""

    def __init__(self, greatest: Value, product: Value, axes: Axes, users: Users) -> None:
        self._product = product
        super().__init__(greatest, product, axes, users)

    def function(self, element: Element, depth: int) -> Form | None:
        is_the_product = element.value is self._product
        return atom("array", element) if is_the_product else super().function(element, depth)


class FlexMean(WeightedMean):
    # The cotangents of the scores and of the product, if the program has them.
    cotangents: tuple[Element, Element] | None = None

    def read_scores(self) -> Scores:
        algebra, logits = self.algebra, self.softmax.logits
        expect(len(algebra.softmaxes) == 1 == len(self.keys), "its keys come in several parts")
        nearest = product_behind(logits.value)
        node = None if nearest is None else algebra.region.get(nearest)
        product = node and product_at(node, self.keys, algebra.places)
        if not product or not set(algebra.rows) <= set(product.node.axes):
            raise Miss("its scores are no plain product of queries and keys")
        is_real = all(x.value.dtype in FLOATS for x in (product.node, logits))
        expect(is_real and self.softmax.beta > 0, "its weights do not grow with a float")
        return Scores([product], self.softmax.beta)

    def given_dscores(self) -> list[Form]:
        return [self.algebra.read(self.cotangents[0])] if self.cotangents else []

    def solve(self, whole: Form) -> Solution | None:
        """Goes back from the product's cotangent, to an array that is the softmax's gradient."""
        gradients = [x for x in self.products if x.is_a_gradient]
        factors = {
            factor.origin()
            for exit in gradients
            for factor in self.algebra.places.summands(exit.node)[0]
            if factor.origin() != exit.other
        }
        if not factors:
            return super().solve(whole)
        expect(len(factors) == 1, "its queries and its keys have different cotangents")
        (last,), solutions = factors, dict[Element, Solution]()
        for earlier in behind(last, _DEEPEST):
            self.cotangents = earlier, last
            with contextlib.suppress(Miss):
                if solution := super().solve(whole):
                    solutions[earlier] = solution
        expect(solutions, "its gradient is not attention's")
        # With no gradient of the values to say otherwise, g may have taken up a constant.
        best = min(solutions, key=lambda x: set(solutions[x].g.terms.values()) != {1})
        self.cotangents = best, last
        return solutions[best]
