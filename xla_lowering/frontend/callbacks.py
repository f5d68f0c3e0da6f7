"""The user's Python callbacks."""

from __future__ import annotations

from xla_lowering import host
from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import custom_calls
from xla_lowering.ir.value import Value


@custom_calls("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")
def callback(op: Op, *operands: Value) -> list[Value]:
    config = op["mhlo.backend_config" if "mhlo.backend_config" in op else "backend_config"]
    if (function := host.callbacks.get(config["index"].value)) is None:
        raise op.unsupported("to a callback of another process")
    if not ("has_side_effect" in op and op["has_side_effect"].value):
        return host.on_host("callback", function, operands, op.types, is_callback=True)
    before = op.importer.effects
    op.importer.effects, *results = host.on_host(
        "callback",
        lambda token, *arrays: (token, *function(*arrays)),
        [before, *operands],
        [before.type, *op.types],
        is_callback=True,
    )
    return results
