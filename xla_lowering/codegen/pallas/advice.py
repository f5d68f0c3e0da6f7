"""What to tell the user of a kernel that does not fit on the chip."""

from __future__ import annotations

import math

from xla_lowering.codegen.pallas.kernel import Written, nodes_of
from xla_lowering.ir.spec.pallas import PallasCall

_IN_MEMORY = "parameter", "view", "dynamic_slice", "dynamic_update_slice", "result"
_MARGIN = 1.25  # Some tiles may not shrink with the block.


def smaller_block(call: PallasCall, smallest: Written) -> str:
    """The largest tile that is left has the extents that could not be split. Those must shrink."""
    computed = [x for x in nodes_of(smallest.task) if x.op not in _IN_MEMORY]
    tiles = [*computed, *(y for x in computed for y in x.operands if "regions" not in x.attrs)]
    largest = max(tiles or call.refs, key=lambda x: x.size).shape
    shapes = [x.shape for x in call.refs if set(x.shape) & set(largest) - {1}]
    block = max(shapes or [largest], key=lambda shape: math.prod(n for n in shape if n in largest))
    fitting, axes = list(block), [axis for axis, n in enumerate(block) if n in largest]
    while math.prod(fitting[axis] for axis in axes) > 1 and (
        math.prod(fitting) * smallest.fullness * _MARGIN > math.prod(block)
    ):
        axis = max(axes, key=fitting.__getitem__)
        fitting[axis] = 1 << (fitting[axis] - 1).bit_length() - 1
    return (
        f"{'a block' if shapes else 'an array'} of {block} needs "
        f"{math.ceil(100 * smallest.fullness)}% of the memory of a core, "
        f"and one of {tuple(fitting)} would fit"
    )
