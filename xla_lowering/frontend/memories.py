"""Values that the user places in the host's memory, or back in the card's."""

from __future__ import annotations

from xla_lowering.frontend.module import Op
from xla_lowering.frontend.registry import custom_calls
from xla_lowering.ir.value import Value, make_many


@custom_calls("annotate_device_placement")
def place(op: Op, x: Value) -> Value:
    to_host = op["mhlo.frontend_attributes"]["_xla_buffer_placement"].value != "device"
    return make_many("transfer", [x], [x.type], to_host=to_host)[0] if x.nbytes else x
