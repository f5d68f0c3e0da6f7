"""Where JAX leaves the platform a choice of arithmetic."""

from __future__ import annotations

from jax import lax
from jax._src.interpreters import mlir


def register_arithmetic(platform: str) -> None:
    # JAX 0.12 evaluates every polynomial by `fmuladd`, which may round twice. Its default rule
    # asks for one rounding, and that takes some fifty of the card's operators.
    if primitive := getattr(lax, "fmuladd_p", None):
        rule = mlir.lower_fun(lambda a, b, c: lax.add(lax.mul(a, b), c), multiple_results=False)
        mlir.register_lowering(primitive, rule, platform=platform)
