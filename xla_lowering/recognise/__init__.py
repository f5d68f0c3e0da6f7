"""Raises what is spelled out to what it means: a loop's slices, and formulas as composites.

It goes by structure alone, and knows no chip. Each family's module adds to `tables`.
"""

from collections.abc import Callable

from xla_lowering.families import load_families
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.rewrite import Pass
from xla_lowering.recognise.axes import tidies_axes
from xla_lowering.recognise.tables import formulas, layers

load_families(__name__)


def recognise(graph: Graph, wanted: Callable[..., bool]) -> Graph:
    """Finds each composite whose name is `wanted`."""
    graph = Pass(tidies_axes)(graph)
    for finders in (formulas, layers):
        graph = Pass(finders=finders.where(wanted))(graph)
    return graph
