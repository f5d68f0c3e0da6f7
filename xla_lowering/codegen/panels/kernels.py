"""What the kernels for panels share: their operands, their twins, and the choice among them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from xla_lowering.codegen.attention import arrays
from xla_lowering.codegen.attention.arrays import Strided, made_up
from xla_lowering.codegen.generated import Generated
from xla_lowering.codegen.tiles.cost import work_of
from xla_lowering.codegen.tiles.language import Builder, Extent, Kernel, padded
from xla_lowering.decompose.linalg.matrices import transpose
from xla_lowering.ir.dtypes import F32
from xla_lowering.ir.graph import Graph
from xla_lowering.ir.layout import Layout
from xla_lowering.ir.value import Value
from xla_lowering.target import Chip

Way = tuple[Generated | None, Sequence[Value]]  # A kernel, if it fits, and its operands.


def fastest(ways: Iterable[Way], chip: Chip) -> list[Value]:
    """Returns the results of the fastest, or nothing if none fits."""
    fitting = {kernel: operands for kernel, operands in ways if kernel}
    best = min(fitting, key=lambda kernel: chip.seconds(kernel.work), default=None)
    return best.launch(fitting[best]) if best else []


def twin_of(places: Sequence[Strided], function: Callable[..., Sequence[Value]]) -> Graph:
    parameters, operands = made_up(places)
    return Graph(parameters, tuple(function(*operands)))


def generated(name: str, tiles: Kernel, twin: Graph, chip: Chip) -> Generated:
    """Any element of a matrix may meet in one of a result."""
    batch, rows, columns = twin.results[0].shape
    flops = batch * rows * rows * columns
    return Generated(tiles, work_of(tiles, name, chip), twin, flops=flops, combined=rows * columns)


def with_diagonal(kernel: Generated, a: Strided) -> Generated:
    """Tells a trial that its first operand is `a`, whose diagonal it divides by."""
    (batch, n, _), (stride, down, across), offset = a.layout
    return dataclasses.replace(kernel, diagonal=Layout((batch, n), (stride, down + across), offset))


def transposed(place: Strided) -> Strided:
    return place._replace(layout=place.layout.transposed([0, 2, 1]))


def matrix_operand(a: Value) -> tuple[Value, Strided]:
    """Returns the array that a kernel takes, and `a` in it, by rows or by columns."""
    if a.layout.strides[1] != 1:
        return arrays.matrices(a)
    array, place = arrays.matrices(transpose(a))
    return array, transposed(place)


def load_matrix(k: Builder, array: int, place: Strided, member: Value) -> Value:
    (_, *sides), (stride, down, across), offset = place.layout
    if across > 1:
        return load_matrix(k, array, transposed(place), member).transpose([1, 0])
    extents = [Extent.of(n, padded(n, F32)) for n in sides]
    return k.load(array, member * stride + offset, extents, down)
