"""StableHLO's hard ops, as they come. They mean what its specification says.

An op with scalar bodies has them as `regions`. Its first operands are a `bundle` for each, of the
values that the body captures, which are that body's last parameters.
"""

from __future__ import annotations

from typing import Literal

from xla_lowering.ir.attributes import (
    Contraction,
    Edges,
    Groups,
    Indexing,
    Precision,
    Window,
    result_shape,
)
from xla_lowering.ir.dtypes import I32, TOKEN, U64
from xla_lowering.ir.layout import Shape
from xla_lowering.ir.spec.definition import Axes, Level, Outputs, Regions, defining
from xla_lowering.ir.value import Value

defines = defining(Level.STRUCTURED)

UNARY = frozenset({"exp2", "log2", "popcnt", "count_leading_zeros", "round_nearest_afz"})
EXCHANGES = frozenset({"all_gather", "all_to_all", "collective_permute", "collective_broadcast"})


@defines("bundle")
def _(out: Value, *values: Value) -> bool:
    return out.dtype is TOKEN


@defines(*UNARY, "mulhi")
def _(out: Value, *operands: Value) -> bool:
    return all(x.type == out.type for x in operands)


@defines("reduce_precision")
def _(out: Value, x: Value, *, exponent_bits: int, mantissa_bits: int) -> bool:
    return out.type == x.type


@defines("bitcast_convert")
def _(out: Value, x: Value) -> bool:
    """Between types of two widths, of which one is less than a byte."""
    return out.size * out.dtype.bits == x.size * x.dtype.bits


@defines("erfc")
def _(out: Value, x: Value, *, regions: Regions) -> bool:
    """Its one region is JAX's decomposition, on as many elements."""
    return out.type == x.type and regions[0].parameters[0].size == x.size


@defines("pad")
def _(out: Value, x: Value, fill: Value, *, edges: Edges) -> bool:
    return out.dtype is x.dtype is fill.dtype and len(edges) == x.rank


@defines("dynamic_slice")
def _(out: Value, x: Value, *starts: Value) -> bool:
    return out.dtype is x.dtype and out.rank == x.rank == len(starts)


@defines("dynamic_update_slice")
def _(out: Value, x: Value, update: Value, *starts: Value) -> bool:
    return out.type == x.type and update.dtype is x.dtype and update.rank == x.rank == len(starts)


@defines("gather")
def _(out: Value, x: Value, indices: Value, *, indexing: Indexing, sizes: Shape) -> bool:
    return out.dtype is x.dtype and len(sizes) == x.rank and indices.dtype.is_integer


@defines("scatter")
def _(
    out: Value,
    captures: Value,
    indices: Value,
    *arrays: Value,
    outputs: Outputs,
    regions: Regions,
    indexing: Indexing,
    unique: bool,
) -> bool:
    """The arrays are the targets, and then their updates."""
    return outputs == tuple(x.type for x in arrays[: len(arrays) // 2])


@defines("index_max")
def _(out: Value, x: Value, index: Value, updates: Value) -> bool:
    """As `index_add`, but it keeps the greatest of some int32."""
    return out.type == x.type and x.dtype is updates.dtype is I32 and updates.shape[1] == index.size


@defines("dot_general")
def _(out: Value, a: Value, b: Value, *, axes: Contraction, precision: Precision) -> bool:
    return out.shape == axes.result_shape(a.shape, b.shape)


@defines("ragged_dot")
def _(out: Value, x: Value, y: Value, sizes: Value, *, precision: Precision) -> bool:
    """The rows of x [m, k] lie in groups of these sizes. A negative size counts as zero.

    With y [g, k, n], each row is multiplied by its group's matrix, or is zero if it has no group.
    With y [m, n], each group gives the product of its rows of x, transposed, and of y.
    """
    (m, k), (g,), n = x.shape, sizes.shape, y.shape[-1]
    return {y.shape, out.shape} == {(g, k, n), (m, n)} and sizes.dtype.is_integer


@defines("general_convolution")
def _(
    out: Value,
    x: Value,
    kernel: Value,
    *,
    window: Window,
    groups: int,
    batch_groups: int,
    precision: Precision,
    channels_last: bool,
    sums_over_batch: bool,
) -> bool:
    """All three have their spatial axes last. The two flags say how the user had laid them out."""
    return out.shape[1:] == (kernel.shape[0], *result_shape(x.shape[2:], window))


@defines("fold")
def _(
    out: Value, captures: Value, *operands: Value, outputs: Outputs, regions: Regions, axes: Axes
) -> bool:
    """A reduction by any body, of the inputs and then their initial values."""
    return len(operands) == 2 * len(outputs)


@defines("reduce_window")
def _(
    out: Value,
    captures: Value,
    *operands: Value,
    outputs: Outputs,
    regions: Regions,
    window: Window,
) -> bool:
    return all(each.shape == result_shape(operands[0].shape, window) for each in outputs)


@defines("select_and_scatter")
def _(out: Value, *operands: Value, regions: Regions, window: Window) -> bool:
    _, _, x, source, init = operands
    return out.shape == x.shape and out.dtype is source.dtype is init.dtype


@defines("map")
def _(out: Value, captures: Value, *arrays: Value, regions: Regions) -> bool:
    return all(x.shape == out.shape for x in arrays)


@defines("sort_by")
def _(
    out: Value, captures: Value, *arrays: Value, outputs: Outputs, regions: Regions, axis: int
) -> bool:
    """The arrays in a comparator's stable order, or as many of their first as the outputs hold."""
    return [x.dtype for x in arrays] == [each.dtype for each in outputs]


@defines("top_k")
def _(out: Value, x: Value, *, outputs: Outputs, largest: bool) -> bool:
    return outputs[0].dtype is x.dtype and outputs[0].shape[:-1] == x.shape[:-1]


@defines("dft")
def _(out: Value, z: Value) -> bool:
    """From [outer, n, inner] to [outer, inner, n], transformed along n."""
    outer, length, inner = z.shape
    return out.type == (z.dtype, (outer, inner, length))


@defines("fft")
def _(
    out: Value, x: Value, *, kind: Literal["FFT", "IFFT", "RFFT", "IRFFT"], lengths: Shape
) -> bool:
    return out.shape[:-1] == x.shape[:-1]


@defines("linalg")
def _(
    out: Value,
    *operands: Value,
    outputs: Outputs,
    routine: str,
    options: tuple[tuple[str, object], ...],
) -> bool:
    """A decomposition or a solver, on any batch of matrices."""
    return True


@defines("rng_bit_generator")
def _(out: Value, state: Value, *, outputs: Outputs, algorithm: str) -> bool:
    return outputs[0] == state.type and state.dtype is U64


@defines("rng_uniform")
def _(out: Value, state: Value, low: Value, high: Value) -> bool:
    return out.dtype is low.dtype is high.dtype


@defines(*EXCHANGES, "all_reduce", "reduce_scatter")
def _(
    out: Value,
    *operands: Value,
    outputs: Outputs,
    groups: Groups,
    devices: int,
    regions: Regions = (),
) -> bool:
    """An array and a token give the same. A leading axis runs over the members of a group."""
    x, token = operands[len(regions) :]
    return [each.dtype for each in outputs] == [x.dtype, token.dtype]


@defines("ragged_all_to_all")
def _(
    out: Value,
    x: Value,
    token: Value,
    target: Value,
    slices: Value,
    *,
    outputs: Outputs,
    groups: Groups,
    devices: int,
) -> bool:
    """`target`, with the rows that are received. `slices` has the runtime's `RaggedSlice`s."""
    return outputs == (target.type, token.type) and x.shape[1:] == target.shape[1:]
