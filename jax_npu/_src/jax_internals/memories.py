"""`device_put` to a kind of memory inside a program, and `compute_on`."""

from __future__ import annotations

from typing import Any

from jax._src import dispatch
from jax._src.interpreters import mlir
from jaxlib.mlir import ir

COMPUTE_TYPE = "_xla_compute_type"
_FRONTEND = "mhlo.frontend_attributes"
_SPELLED = "stablehlo.custom_call", "_xla_buffer_placement"
_HIDDEN = "stablehlo.optimization_barrier", "jax_npu_placement"


def register_memories(platform: str) -> None:
    """On a platform that it does not know, JAX lowers such a `device_put` to nothing."""
    rule = dispatch._tpu_gpu_device_put_lowering
    mlir.register_lowering(dispatch.device_put_p, rule, platform=platform)


def _stated(op: Any, name: str) -> str | None:
    stated = op.attributes[_FRONTEND] if _FRONTEND in op.attributes else {}  # noqa: SIM401
    return stated[name].value if name in stated else None


def _respell(
    module: Any, old: str, old_key: str, new: str, new_key: str, **attributes: Any
) -> None:
    found = []

    def visit(op: Any) -> Any:
        if op.name == old and _stated(op, old_key):
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for op in found:
        stated = ir.DictAttr.get({new_key: op.attributes[_FRONTEND][old_key]})
        given = {_FRONTEND: stated, **attributes}
        given |= {
            k: op.attributes[k] for k in ("sdy.sharding", "mhlo.sharding") if k in op.attributes
        }
        with op.location, ir.InsertionPoint(op):
            made = ir.Operation.create(new, [op.result.type], list(op.operands), given)
        op.result.replace_all_uses_with(made.result)
        op.erase()


def hide_placements(module: Any) -> None:
    """XLA:CPU drops a placement, but its partitioner hands on a barrier with its attributes."""
    _respell(module, *_SPELLED, *_HIDDEN)


def reveal_placements(module: Any) -> None:
    target = ir.StringAttr.get("annotate_device_placement")
    _respell(module, *_HIDDEN, *_SPELLED, call_target_name=target)


def computes_on_host(module: Any) -> bool:
    kinds = set()

    def visit(op: Any) -> Any:
        kinds.add(_stated(op, COMPUTE_TYPE))
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return "host" in kinds
