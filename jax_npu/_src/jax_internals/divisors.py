"""jaxlib 0.10 folds constants as it makes HLO, and dies of SIGFPE on an integer divided by zero.

Its folder decides what is a constant (`x * 0` is one), so every divisor but a literal without a
zero goes behind a barrier for as long as XLA has the module.
"""

from __future__ import annotations

from typing import Any

from jaxlib.mlir import ir

_BARRIER = "stablehlo.optimization_barrier"


def _integer_divisions(module: Any) -> list[Any]:
    found = []

    def visit(op: Any) -> Any:
        divides = op.name in ("stablehlo.divide", "stablehlo.remainder")
        if divides and isinstance(op.result.type.element_type, ir.IntegerType):
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _made_by(value: Any, name: str) -> bool:
    return not isinstance(value.owner, ir.Block) and value.owner.name == name


def _is_safe(divisor: Any) -> bool:
    while _made_by(divisor, "stablehlo.broadcast_in_dim"):
        divisor = divisor.owner.operands[0]
    if not _made_by(divisor, "stablehlo.constant"):
        return False
    literal = divisor.owner.attributes["value"]
    return literal.is_splat and literal.get_splat_value().value != 0


def hide_divisors(module: Any) -> None:
    for op in _integer_divisions(module):
        if not _is_safe(divisor := op.operands[1]):
            with op.location, ir.InsertionPoint(op):
                op.operands[1] = ir.Operation.create(_BARRIER, [divisor.type], [divisor]).result


def reveal_divisors(module: Any) -> None:
    for op in _integer_divisions(module):
        divisor = op.operands[1]
        if _made_by(divisor, _BARRIER) and len((barrier := divisor.owner).operands) == 1:
            divisor.replace_all_uses_with(barrier.operands[0])
            barrier.erase()
