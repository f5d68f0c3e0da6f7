"""Where JAX leaves the platform a choice of arithmetic."""

from __future__ import annotations

import jax
from jax import lax
from jax._src.core import Primitive  # jax.extend would add 40 ms to the start of every program.
from jax._src.interpreters import mlir


def _keep_erfc_whole(platform: str) -> None:
    """JAX hands a plugin erf as a composite, but erfc, and so an exact gelu, as sixty ops."""
    inline = Primitive("erfc")
    inline.def_abstract_eval(lambda x, **_: x)
    mlir.register_lowering(inline, mlir._lowerings[lax.erfc_p].rule)

    def whole(x: jax.Array, **params: object) -> jax.Array:
        return lax.composite(lambda x: inline.bind(x, **params), "jax_npu.erfc")(x)

    rule = mlir.lower_fun(whole, multiple_results=False)
    mlir.register_lowering(lax.erfc_p, rule, platform=platform)


def register_arithmetic(platform: str) -> None:
    _keep_erfc_whole(platform)
    # JAX 0.12 evaluates every polynomial by `fmuladd`, which may round twice. Its default rule
    # asks for one rounding, and that takes some fifty of the card's operators.
    if primitive := getattr(lax, "fmuladd_p", None):
        rule = mlir.lower_fun(lambda a, b, c: lax.add(lax.mul(a, b), c), multiple_results=False)
        mlir.register_lowering(primitive, rule, platform=platform)
