"""The graph that every pass reads and writes: typed ops, their builders, and rewriting.

It lowers nothing, and knows no chip. `spec` defines the ops.
"""

# These fill the tables of `value`: the ops first, and then how `make` simplifies them.
from xla_lowering.ir import spec  # noqa: F401, I001
from xla_lowering.ir import counting, simplify  # noqa: F401
