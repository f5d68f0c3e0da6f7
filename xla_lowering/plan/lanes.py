"""The stream that each step runs on, and for how long."""

from __future__ import annotations

from xla_lowering.ir.loop import trips_of
from xla_lowering.ir.value import Value
from xla_lowering.program import Lane
from xla_lowering.select import costs
from xla_lowering.target import Target
from xla_lowering.target.kernel import host_copy


def lane_of(step: Value) -> Lane:
    """All collectives share one stream, which keeps them in the order of their token."""
    if step.op == "transfer":
        return Lane.TO_HOST if step.attrs["to_host"] else Lane.TO_DEVICE
    return Lane.LINKS if step.op == "collective" else Lane.MAIN


def seconds(step: Value, target: Target) -> float:
    """Between collectives few launches are in graphs, so a short one waits for the host."""
    chip, attrs = target.chip, step.attrs
    match step.op:
        case "barrier":
            return 0
        case "call":
            return max(costs.seconds(target, step), chip.launch)
        case "kernel":
            return max(chip.seconds(attrs["generated"].work), chip.launch)
        case "transfer":
            return chip.seconds(host_copy(step.operands[0].nbytes))
        case "collective":
            sizes = step.operands[0].nbytes, attrs["outputs"][0].nbytes
            name = f"Hccl{attrs['kind'].name}"
            return chip.seconds(chip.links.collective(name, *sizes, attrs["groups"]))
    trips = (
        sum(seconds(x, target) for x in region.nodes if "outputs" in x.attrs)
        for region in attrs.get("regions", ())
    )
    return max(trips, default=chip.launch) * (trips_of(step) or 1)
