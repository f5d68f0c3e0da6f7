"""All that is known of the chip: its rates, its library's operators, and what a call costs.

It works on plain descriptors, and knows nothing of the graph. What it says of the library is read
from the `op_api` folders of hicann/ops-math at c4193324 and hicann/ops-nn at e5c3fa93. No card has
confirmed it.
"""

from xla_lowering.target import operators  # noqa: F401  (It fills OPERATORS.)
from xla_lowering.target.card import Target
from xla_lowering.target.chip import Chip
from xla_lowering.target.chips import CHIPS, DEFAULT_CHIP, chip_named, official_name
from xla_lowering.target.descriptor import Descriptor, described
from xla_lowering.target.kernel import Engine, Kernel, Reason
from xla_lowering.target.spec import OPERATORS, OperatorSpec, is_repeatable, kernels_of

__all__ = [
    "CHIPS",
    "DEFAULT_CHIP",
    "OPERATORS",
    "Chip",
    "Descriptor",
    "Engine",
    "Kernel",
    "OperatorSpec",
    "Reason",
    "Target",
    "chip_named",
    "described",
    "is_repeatable",
    "kernels_of",
    "official_name",
]
